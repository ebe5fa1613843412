package images

import (
	"net/http"
	"net/url"
	"strings"
)

// Transfer is how a caller reaches a registry through the daemon.
type Transfer struct {
	// Header holds the caller's X-Registry-Auth. Only headers for the registry are passed on.
	Header http.Header
	// Version is the API version, or empty for the newest. Platform is the parameter of that name.
	Version, Platform string
	// Progress, if set, gets each line of progress in the daemon's format.
	Progress func(line []byte) error
}

func (t Transfer) header() http.Header {
	header := http.Header{}
	for key, values := range t.Header {
		if key == "X-Registry-Auth" || key == "User-Agent" || strings.HasPrefix(key, "X-Meta-") {
			header[key] = values
		}
	}
	return header
}

func (t Transfer) query(query url.Values) url.Values {
	if t.Platform != "" {
		query.Set("platform", t.Platform)
	}
	return query
}

func (t Transfer) report(line []byte) error {
	if t.Progress == nil {
		return nil
	}
	return t.Progress(line)
}
