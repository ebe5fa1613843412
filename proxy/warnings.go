package proxy

import (
	"encoding/json"
	"net/http"
	"slices"
	"strconv"

	"dockgate/engine"
)

// addWarnings passes on what admission and the plan warned of: in a header as Kubernetes does, and in the
// body if that has a place for it.
func (x *exchange) addWarnings(reply *http.Response) error {
	warnings := slices.Concat(x.Warnings, x.plan.Warnings)
	for _, warning := range warnings {
		reply.Header.Add("Warning", "299 - "+strconv.Quote(warning))
	}
	if len(warnings) == 0 || reply.StatusCode >= http.StatusMultipleChoices || !x.Route.Has(engine.ShowsWarnings) {
		return nil
	}
	return engine.Rewrite(reply, func(out, in []byte) ([]byte, error) {
		var members map[string]json.RawMessage // a service's reply leaves out an empty list
		var upstream struct{ Warnings []string }
		if json.Unmarshal(in, &members) != nil || members == nil || json.Unmarshal(in, &upstream) != nil {
			return append(out, in...), nil //nolint:nilerr // The daemon has acted, and the client must hear of it.
		}
		members["Warnings"], _ = json.Marshal(append(upstream.Warnings, warnings...)) // strings always encode
		edited, err := json.Marshal(members)
		return append(append(out, edited...), '\n'), err
	})
}
