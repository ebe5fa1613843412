package engine

import (
	"encoding/json"
	"strconv"
	"strings"

	"github.com/go-faster/jx"
)

// extra is a field of the body that its type lacks and that the daemon is still sent.
type extra struct {
	path  []string
	value jx.Raw
}

// encode returns the JSON for the daemon: what decode kept of the client's, unless the body was changed.
func (r *Request) encode() (data []byte, err error) {
	if !r.bodyChanged {
		return r.data, nil
	}
	data, err = json.Marshal(r.Body)
	if err != nil {
		return nil, err
	}
	data, err = graft(data, r.extras, 0)
	if err != nil {
		return nil, err
	}
	r.data = data
	r.bodyChanged = false
	return data, nil
}

// graft sets the extras in doc, which is depth steps down each one's path. Their parents must exist.
func graft(doc []byte, extras []extra, depth int) (_ []byte, err error) {
	if len(extras) == 0 {
		return doc, nil
	}
	if depth == len(extras[0].path) {
		return extras[0].value, nil
	}
	below := map[string][]extra{}
	for _, e := range extras {
		below[e.path[depth]] = append(below[e.path[depth]], e)
	}
	var members map[string]json.RawMessage
	if json.Unmarshal(doc, &members) == nil && members != nil {
		for key, own := range below {
			members[key], err = graft(members[key], own, depth+1)
			if err != nil {
				return nil, err
			}
		}
		return json.Marshal(members)
	}
	var elements []json.RawMessage
	_ = json.Unmarshal(doc, &elements) // anything else has no elements
	for key, own := range below {
		i, err := strconv.Atoi(key)
		if err != nil || i < 0 || i >= len(elements) {
			return nil, badRequest("the unknown field %q cannot be passed on in this request", strings.Join(own[0].path, "."))
		}
		elements[i], err = graft(elements[i], own, depth+1)
		if err != nil {
			return nil, err
		}
	}
	return json.Marshal(elements)
}
