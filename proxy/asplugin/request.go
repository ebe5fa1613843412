package asplugin

import (
	"bytes"
	"io"
	"net/http"
	"net/url"

	"dockgate/authz/plugin"
	"dockgate/engine"
)

// request rebuilds what the daemon received. blind says that it may have a body which the daemon
// did not show; only an upload or a login gets that far.
//
// The daemon shows a body only if it is small and its first Content-Type is JSON, yet reports the
// last Content-Type and no Transfer-Encoding. So only a length of 0 proves that there is none.
func request(m *plugin.Message) (r *http.Request, blind bool, err error) {
	target, err := url.ParseRequestURI(m.RequestURI)
	if err != nil {
		return nil, false, engine.Errorf(http.StatusBadRequest, "invalid request target")
	}
	parsed, err := engine.ParseTarget(m.RequestMethod, target)
	if err != nil {
		return nil, false, err
	}
	r = &http.Request{Method: m.RequestMethod, URL: target, Header: http.Header{}}
	for key, value := range m.RequestHeaders {
		r.Header.Set(key, value)
	}
	r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(m.RequestBody)), int64(len(m.RequestBody))

	route := parsed.Route
	_, typed := r.Header["Content-Type"]
	mayBeForm := typed && (r.Method == http.MethodPost || r.Method == http.MethodPut)
	switch {
	case len(m.RequestBody) > 0 && !route.Has(engine.Upload):
		r.Header.Set("Content-Type", "application/json")
	case r.Header.Get("Content-Length") == "0":
	case route.Has(engine.Upload):
		r.ContentLength = -1
		return r, true, nil
	case unseen[route.Right].body:
		return r, true, nil
	case route.Body != nil || mayBeForm:
		return nil, false, needsProxy("the daemon withheld the body of this request, as it does with forms and large bodies, " +
			"so it cannot be checked")
	}
	return r, false, nil
}
