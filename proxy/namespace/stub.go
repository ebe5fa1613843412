package namespace

import (
	"context"
	"encoding/json"
	"net/http"
	"strings"

	"github.com/go-faster/jx"

	"dockgate/engine"
)

// stub is the little that ownership and filters need of an inspect reply or a row of a list.
type stub struct {
	ID     string
	Name   string
	Names  []string // of a container in a list, with those of the links that lead to it
	Labels map[string]string
}

// readStub skips the rest of a row several times faster than encoding/json does.
func readStub(row []byte) (found stub, err error) {
	err = jx.DecodeBytes(row).ObjBytes(func(d *jx.Decoder, key []byte) (err error) {
		switch string(key) {
		case "Id":
			found.ID, err = d.Str()
		case "Name":
			found.Name, err = d.Str()
		case "Names":
			err = decodeNext(d, &found.Names)
		case "Labels":
			err = decodeNext(d, &found.Labels)
		default:
			err = d.Skip()
		}
		return err
	})
	return found, err
}

func decodeNext(d *jx.Decoder, out any) error {
	value, err := d.Raw()
	if err != nil {
		return err
	}
	return json.Unmarshal(value, out)
}

// storedName is the object's own name on the daemon.
func (found stub) storedName() string {
	for _, name := range found.Names {
		if strings.LastIndexByte(name, '/') == 0 {
			return name
		}
	}
	return found.Name
}

// owner is the namespace that holds the object, or "" for one of the host's. A label counts only on
// a name that no namespace can choose.
func (found stub) owner(kind engine.Kind) string {
	if kind == engine.Volume && engine.IsFullID(found.Name) {
		return found.Labels[ownerLabel]
	}
	return ownerOf(found.storedName())
}

// inspect decodes the daemon's description of an object into out.
func (m *Manager) inspect(ctx context.Context, kind engine.Kind, name string, out any) error {
	description, err := m.lookups.Inspect(ctx, kind, name)
	if err != nil {
		return err
	}
	return json.Unmarshal(description, out)
}

// peek returns the zero stub for an object that does not exist.
func (m *Manager) peek(ctx context.Context, kind engine.Kind, name string) (found stub, err error) {
	err = m.inspect(ctx, kind, name, &found)
	return found, unlessAbsent(err, name)
}

// unlessAbsent drops the failure of a look-up that only says that name is no one object. An
// ambiguous prefix, a 400 or a 500 by the engine's age, concerns all namespaces, so it is not ours to report.
func unlessAbsent(err error, name string) error {
	if refusal := engine.AsError(err); refusal.Status == http.StatusNotFound || refusal.Cause == nil && engine.MayBeID(name) {
		return nil
	}
	return err
}
