package engine

import (
	"net/url"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/versions"
)

// listSuffix marks, in [Route.Query], a parameter of which the daemon reads every value.
const listSuffix = "[]"

// indexParameters maps each parameter in a [Route.Query] to whether it is a list.
func indexParameters(query string) map[string]bool {
	isList := map[string]bool{}
	for word := range strings.FieldsSeq(query) {
		key, list := strings.CutSuffix(word, listSuffix)
		isList[key] = list
	}
	return isList
}

// readsParameter reports whether a known engine reads the query parameter on this route.
func (r *Route) readsParameter(key string) bool {
	_, reads := r.parameters[key]
	return reads
}

// narrowQuery reduces the query to what the daemon reads: the route's own parameters, each with
// its first value unless it is a list. Authorizers, policies, plugins and the daemon all get that.
func (r *Request) narrowQuery() {
	for key, values := range r.Query {
		isList, known := r.Route.parameters[key]
		switch {
		case known && !isList && len(values) > 1:
			r.SetQuery(key, values[0])
		case known:
		case r.Route.ignoresParameter(key) || !slices.ContainsFunc(values, isSet):
			r.SetQuery(key)
		case r.needsNewerEngine() && !r.Route.Reads():
			// Without the parameter, the call could do more than was asked, as without a "dry run".
			r.Unknown = append(r.Unknown, "?"+key)
		default:
			r.SetQuery(key)
			r.LeftOut = append(r.LeftOut, key)
		}
	}
	slices.Sort(r.Unknown)
	slices.Sort(r.LeftOut)
}

func (r *Request) needsNewerEngine() bool {
	return r.Version != "" && versions.GreaterThan(r.Version, newestVersion)
}

// isSet is the daemon's rule for a boolean parameter, under which "off" is true.
func isSet(value string) bool {
	return !slices.Contains([]string{"", "0", "no", "false", "none"}, strings.ToLower(strings.TrimSpace(value)))
}

// checkForm refuses a form body that holds one of the route's parameters, as the daemon would let
// it override the query. Any other is ignored, such as that of `curl -d '{}'`.
func (r *Request) checkForm(data []byte) error {
	form, _ := url.ParseQuery(string(data)) // the pairs that do not parse set nothing
	for key := range form {
		if r.Route.readsParameter(key) {
			return badRequest("the parameter %q belongs in the query, not in a form body", key)
		}
	}
	return nil
}
