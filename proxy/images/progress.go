package images

import (
	"bufio"
	"cmp"
	"encoding/json"
	"net/http"
	"net/url"
	"strings"

	"dockgate/engine"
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

func (t Transfer) path(path string) string {
	if t.Version == "" {
		return path
	}
	return "/v" + t.Version + path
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

// message is one line of the daemon's progress.
type message struct {
	Stream      string   `json:"stream,omitempty"`
	Status      string   `json:"status,omitempty"`
	ID          string   `json:"id,omitempty"`
	ErrorDetail *failure `json:"errorDetail,omitempty"`
	Error       string   `json:"error,omitempty"`

	line []byte // as sent, with the fields that are not above
}

type failure struct {
	Message string `json:"message"`
}

func (m *message) encode() []byte {
	line, _ := json.Marshal(m) // strings always encode
	return append(line, "\r\n"...)
}

// FailureLine is how a stream of progress reports that it ends in an error.
func FailureLine(text string) []byte {
	return (&message{ErrorDetail: &failure{text}, Error: text}).encode()
}

// follow reads progress to its end and closes it. A line that reports a failure becomes the error.
func follow(reply *http.Response, each func(*message) error) error {
	defer reply.Body.Close()
	lines := bufio.NewScanner(reply.Body)
	lines.Buffer(nil, engine.MaxBody)
	for lines.Scan() {
		m := &message{line: []byte(lines.Text() + "\r\n")}
		if json.Unmarshal(m.line, m) != nil {
			continue // a blank line, or the last part of a stream that broke off
		}
		if m.ErrorDetail != nil {
			return engine.Errorf(http.StatusInternalServerError, "%s", cmp.Or(m.ErrorDetail.Message, m.Error))
		}
		if err := each(m); err != nil {
			return err
		}
	}
	if lines.Err() != nil {
		return &engine.Error{Status: http.StatusBadGateway, Message: "the Docker daemon's reply broke off", Cause: lines.Err()}
	}
	return nil
}
