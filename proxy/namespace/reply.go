package namespace

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"

	"dockgate/engine"
	"dockgate/proxy/images"
	"dockgate/proxy/sent"
)

// show gives the reply plain names, and leaves out what is not the namespace's.
func (s *Scope) show(ctx context.Context, reply *http.Response) error {
	if reply.StatusCode >= http.StatusBadRequest {
		return s.mapFailure(reply)
	}
	schema := s.Route.Reply
	if schema == nil || reply.StatusCode >= http.StatusMultipleChoices {
		return nil
	}
	m := s.newMapper(ctx)
	if s.Route.Has(engine.Stream) {
		engine.RewriteLines(reply, func(line []byte) ([]byte, error) { return schema.Edit(nil, line, m.visit) })
		return nil
	}
	err := engine.Rewrite(reply, m.document)
	if target := s.Target(); errors.Is(err, engine.ErrOmit) && target != nil {
		return missing(target.Kind, target.Typed)
	}
	return err
}

func (s *Scope) mapFailure(reply *http.Response) error {
	return engine.Rewrite(reply, func(out, in []byte) ([]byte, error) {
		var failure struct {
			Message string `json:"message"`
		}
		if isJSON := json.Unmarshal(in, &failure) == nil; !isJSON { // attach fails in plain text
			return append(out, s.Text(string(in))...), nil
		}
		failure.Message = s.Text(failure.Message)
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
func text(value []byte) string {
	if len(value) < 2 || value[0] != '"' {
		return ""
	}
	if !bytes.ContainsRune(value, '\\') {
		return string(value[1 : len(value)-1])
	}
	var decoded string
	_ = json.Unmarshal(value, &decoded)
	return decoded
}

// mapper puts the fields of one reply in the user's view.
type mapper struct {
	*Scope
	ctx        context.Context
	container  string // the plain name of the one being mapped
	ownNetwork bool   // the one being mapped is the namespace's
	scratch    []byte // holds a field's new value until the next is made
}

func (s *Scope) newMapper(ctx context.Context) *mapper { return &mapper{Scope: s, ctx: ctx} }

// document appends a whole reply to out, in the user's view.
func (m *mapper) document(out, stored []byte) ([]byte, error) {
	if m.Route == kindOf(engine.Container).inspect {
		return m.description(out, stored)
	}
	return m.Route.Reply.EditDocument(out, stored, m.visit)
}

var descriptionSchema = engine.NewReplySchema(slices.Concat(
	engine.RouteOf("GET /containers/{*}/json").Reply.Fields,
	sent.ShortcutFields(),
)...)

// description is document for a container's, which also gets back what its create sent.
func (m *mapper) description(out, stored []byte) ([]byte, error) {
	shortcut := sent.Shortcut{Namespace: m.Namespace}
	mapped, err := descriptionSchema.EditDocument(out, stored, func(field *engine.ReplyField, value []byte) ([]byte, error) {
		if field.Kind == "" {
			return shortcut.Visit(field, value), nil
		}
		return m.visit(field, value)
	})
	if err != nil || shortcut.Taken() {
		return mapped, err
	}
	return m.ShowContainer(stored, mapped)
}

func (m *mapper) visit(field *engine.ReplyField, value []byte) ([]byte, error) {
	switch {
	case field.Kind == engine.Image:
		return m.imageScope.Visit(m.ctx, field, value)
	case field.Form == engine.Mention && field.Kind == engine.Volume && bytes.HasPrefix(value, []byte(`"/`)):
		return value, nil // a host path
	case field.Form == engine.Mention && field.Kind == engine.Volume && !m.Route.Inspects() && isMirror(text(value)):
		return nil, engine.ErrOmit // a list has no place for the subpath, and so none for the bind
	case field.Form == engine.Mention:
		return m.mention(value), nil
	case field.Form == engine.Prose:
		return encode(m.Text(text(value))), nil
	case field.Form == engine.Private && m.ownNetwork:
		return value, nil
	case field.Form == engine.Private:
		return []byte("null"), nil
	case field.Form == engine.Whole:
		return m.networkSettings(value)
	case field.Kind == engine.Volume:
		return m.volume(value)
	case field.Kind == engine.Network:
		_, m.ownNetwork = m.plain(text(value))
		return m.mention(value), omitUnless(m.sees(m.ctx, field.Kind, stub{Name: text(value)}))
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
func (m *mapper) mention(value []byte) []byte {
	value = images.Namespace(m.name).Mention(value) // a mount's source may be either
	start := 1
	if len(value) > 1 && value[1] == '/' {
		start++
	}
	if len(value) < start+len(m.prefix) || string(value[start:start+len(m.prefix)]) != m.prefix {
		return value
	}
	m.scratch = append(append(m.scratch[:0], value[:start]...), value[start+len(m.prefix):]...)
	return m.scratch
}

// containerName handles one name, or a list's names, among which are the links that lead to it.
func (m *mapper) containerName(value []byte) ([]byte, error) {
	var stored string
	listed := len(value) > 0 && value[0] == '['
	switch {
	case !listed:
		stored = text(value)
	case !bytes.ContainsRune(value, ','):
		stored = text(value[1 : len(value)-1])
	default:
		var names []string
		if json.Unmarshal(value, &names) == nil {
			stored = stub{Names: names}.storedName()
		}
	}
	name, own := m.plain(stored)
	if !own || !onlyNameCharacters(name) {
		return nil, engine.ErrOmit
	}
	m.container = name
	if listed {
		m.scratch = append(append(append(m.scratch[:0], `["/`...), name...), `"]`...) // none of those characters needs escaping
		return m.scratch, nil
	}
	return m.mention(value), nil
}

var (
	ownVolume = engine.NewReplySchema(
		engine.ReplyField{Path: "Name", Kind: engine.Volume},
		engine.ReplyField{Path: "Labels" + engine.ProjectField, Kind: engine.Container},
	)
	labelKeys = engine.NewReplySchema(engine.ReplyField{Path: "Labels.{}"})
	// The options of a network share hold its address and password.
	borrowedVolume = engine.NewReplySchema(
		engine.ReplyField{Path: "Options", Form: engine.Private},
		engine.ReplyField{Path: "Status", Form: engine.Private},
	)
)

func (m *mapper) volume(value []byte) ([]byte, error) {
	found, err := readStub(value)
	switch {
	case err != nil || !m.sees(m.ctx, engine.Volume, found):
		return nil, engine.ErrOmit
	case found.owner(engine.Volume) != m.name:
		return borrowedVolume.Edit(nil, value, m.visit)
	}
	plain, err := ownVolume.Edit(nil, value, m.visit)
	if err != nil || !engine.IsFullID(found.Name) {
		return plain, err
	}
	return labelKeys.Edit(nil, plain, func(_ *engine.ReplyField, key []byte) ([]byte, error) {
		return key, omitUnless(text(key) != ownerLabel)
	})
}
