package namespace

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strings"

	"dockgate/engine"
)

// MapReply gives the reply plain names, and leaves out what is not the namespace's.
func (s *Scope) MapReply(ctx context.Context, reply *http.Response) error {
	if reply.StatusCode >= http.StatusBadRequest {
		return s.mapFailure(reply)
	}
	schema := s.Route.Reply
	if schema == nil || reply.StatusCode >= http.StatusMultipleChoices {
		return nil
	}
	m := &mapper{Scope: s, ctx: ctx}
	if s.Route.Has(engine.Stream) {
		engine.RewriteLines(reply, func(line []byte) ([]byte, error) { return schema.Edit(nil, line, m.visit) })
		return nil
	}
	err := schema.EditReply(reply, m.visit)
	if target := s.Target(); errors.Is(err, engine.ErrOmit) && target != nil {
		return missing(target.Kind, target.Typed)
	}
	return err
}

// MapError is MapReply for a failure that the gateway met on the request's behalf.
func (s *Scope) MapError(err error) error {
	mapped := *engine.AsError(err)
	mapped.Message = explainPools(s.Text(mapped.Message))
	return &mapped
}

func (s *Scope) mapFailure(reply *http.Response) error {
	return engine.Rewrite(reply, func(out, in []byte) ([]byte, error) {
		var failure struct {
			Message string `json:"message"`
		}
		if isJSON := json.Unmarshal(in, &failure) == nil; !isJSON { // attach fails in plain text
			return append(out, s.Text(string(in))...), nil
		}
		failure.Message = explainPools(s.Text(failure.Message))
		return append(append(out, encode(failure)...), '\n'), nil
	})
}

// encode is for values that always can be. Like the daemon, it leaves <, > and & alone.
func encode(value any) []byte {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value)
	return bytes.TrimSuffix(out.Bytes(), []byte("\n"))
}

// text decodes a JSON string. Anything else is "".
func text(value []byte) (decoded string) {
	if len(value) < 2 || value[0] != '"' {
		return ""
	}
	if !bytes.ContainsRune(value, '\\') {
		return string(value[1 : len(value)-1])
	}
	_ = json.Unmarshal(value, &decoded)
	return decoded
}

// mapper serves every field of every reply.
type mapper struct {
	*Scope
	ctx        context.Context
	container  string // the plain name of the one being mapped
	ownNetwork bool   // the one being mapped is the namespace's
}

func (m *mapper) visit(field *engine.ReplyField, value []byte) ([]byte, error) {
	switch {
	case field.Kind == engine.Image:
		return m.visitImage(m.ctx, field, value)
	case field.Form == engine.Mention && field.Kind == engine.Volume && bytes.HasPrefix(value, []byte(`"/`)):
		return value, nil // a host path
	case field.Form == engine.Mention:
		return m.mention(value), nil
	case field.Form == engine.Prose:
		return encode(m.Text(text(value))), nil
	case field.Form == engine.Private && m.ownNetwork:
		return value, nil
	case field.Form == engine.Private:
		return []byte("null"), nil
	case field.Form == engine.ID:
		return value, omitUnless(m.narrow.passesID(text(value)))
	case field.Form == engine.Whole:
		return m.networkSettings(value)
	case field.Kind == engine.Volume:
		return m.volume(value)
	case field.Kind == engine.Network:
		_, m.ownNetwork = m.plain(text(value))
		return m.mention(value), omitUnless(m.shows(field.Kind, stub{Name: text(value)}))
	}
	return m.containerName(value)
}

func omitUnless(shown bool) error {
	if shown {
		return nil
	}
	return engine.ErrOmit
}

// mention takes the prefix off a JSON string that starts with a stored name.
func (s Space) mention(value []byte) []byte {
	value = s.mentionImage(value) // a mount's source may be either
	start := 1
	if len(value) > 1 && value[1] == '/' {
		start++
	}
	if len(value) < start+len(s.prefix) || string(value[start:start+len(s.prefix)]) != s.prefix {
		return value
	}
	return slices.Concat(value[:start], value[start+len(s.prefix):])
}

func (m *mapper) shows(kind engine.Kind, found stub) bool {
	name, own := m.plain(found.Name)
	if kind == engine.Volume && !own {
		own = ownerOfVolume(found.Name, found.Labels) == m.name
	}
	return (own || m.seesHosts(m.ctx, kind, found)) && m.narrow.passes(kind, name)
}

// containerName handles one name, or a list's names, among which are the links that lead to it.
func (m *mapper) containerName(value []byte) ([]byte, error) {
	stored, listed := text(value), len(value) > 0 && value[0] == '['
	if listed && !bytes.ContainsRune(value, ',') {
		stored = text(value[1 : len(value)-1])
	} else if names := []string(nil); listed && json.Unmarshal(value, &names) == nil {
		stored = storedName(names)
	}
	name, own := m.plain(stored)
	if !own || strings.Trim(name, engine.NameCharacters) != "" || m.Route.Resource == "containers" && !m.narrow.passes(engine.Container, name) {
		return nil, engine.ErrOmit
	}
	if m.container = name; listed {
		return []byte(`["/` + name + `"]`), nil // none of those characters needs escaping
	}
	return m.mention(value), nil
}

// storedName picks a container's own name from those in a list's row.
func storedName(names []string) string {
	for _, name := range names {
		if strings.LastIndexByte(name, '/') == 0 {
			return name
		}
	}
	return ""
}

var (
	ownVolume = engine.NewReplySchema(engine.ReplyField{Path: "Name", Kind: engine.Volume})
	// The options of a network share hold its address and password.
	borrowedVolume = engine.NewReplySchema(engine.ReplyField{Path: "Options", Form: engine.Private}, engine.ReplyField{Path: "Status", Form: engine.Private})
)

func (m *mapper) volume(value []byte) ([]byte, error) {
	var found stub
	if err := json.Unmarshal(value, &found); err != nil {
		return nil, err
	}
	if !m.shows(engine.Volume, found) {
		return nil, engine.ErrOmit
	}
	if ownerOfVolume(found.Name, found.Labels) == "" {
		return borrowedVolume.Edit(nil, value, m.visit)
	}
	return ownVolume.Edit(nil, value, m.visit)
}
