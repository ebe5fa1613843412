// Package policytest runs a table of requests and expected verdicts through the gateway's own
// decision code, with a stand-in for the daemon.
package policytest

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"dockgate/authz"
	"dockgate/internal/suggest"
	"dockgate/internal/yamlfile"
)

// File is a table of cases.
type File struct {
	// Policy is the folder under test, or empty if the file names none.
	Policy string
	// Caller is for the cases that name no user.
	Caller `yaml:",inline"`
	// Objects holds inspect replies, by resource and then by name.
	Objects map[string]map[string]yaml.Node
	Cases   []Case

	// Daemon serves the Objects.
	Daemon http.RoundTripper `yaml:"-"`
}

// Caller is what a certificate would say.
type Caller struct {
	User      string
	Groups    []string
	Namespace string
}

// Case is one request and what should become of it.
type Case struct {
	Name    string
	Caller  `yaml:",inline"`
	Request yaml.Node // "METHOD /path?query"
	Body    yaml.Node
	Expect  string
	// Message is text that the refusal or a warning must contain.
	Message string

	request *http.Request
}

// Read reads and checks a file. Its error is [yamlfile.Problems].
func Read(path string) (*File, error) {
	f := &File{}
	if err := yamlfile.DecodeFile(path, f, f.prepare); err != nil {
		return nil, err
	}
	if f.Policy != "" && !filepath.IsAbs(f.Policy) {
		f.Policy = filepath.Join(filepath.Dir(path), f.Policy)
	}
	return f, nil
}

func (f *File) prepare() error {
	var faults authz.Faults
	f.Daemon = newDaemon(f.Objects, &faults)
	if len(f.Cases) == 0 {
		faults.Addf("cases", "is missing; list at least one, with user, request and expect")
	}
	for i := range f.Cases {
		faults.Add(authz.Item("cases", i), f.Cases[i].prepare(f.Caller))
	}
	return faults.Err()
}

func (c *Case) prepare(standard Caller) error {
	if c.User == "" {
		c.User = standard.User
		c.Namespace = cmp.Or(c.Namespace, standard.Namespace)
		if c.Groups == nil {
			c.Groups = standard.Groups
		}
	}
	var faults authz.Faults
	if c.User == "" {
		faults.Addf("user", "is missing; name one here or at the top of the file")
	}
	faults.Add("expect", suggest.OneOf("verdict", c.Expect, slices.AppendSeq([]string{allow, warn}, maps.Values(refusals))...))
	body, err := toJSON(&c.Body)
	faults.Add("body", err)
	method, target, _ := strings.Cut(strings.TrimSpace(c.Request.Value), " ")
	c.request, err = http.NewRequest(method, target, bytes.NewReader(body)) //nolint:noctx // It is never sent.
	if err != nil || !strings.HasPrefix(target, "/") {
		faults.Addf("request", `must be a method and a path, such as "POST /containers/create?name=web"`)
	} else {
		c.request.Header.Set("Content-Type", "application/json")
	}
	return faults.Err()
}

// toJSON takes a string as JSON that is already written, and gives nothing for an absent node.
func toJSON(node *yaml.Node) ([]byte, error) {
	var value any
	if err := node.Decode(&value); err != nil || value == nil {
		return nil, err
	}
	if text, ok := value.(string); ok {
		return []byte(text), nil
	}
	data, err := json.Marshal(value)
	if err != nil {
		return nil, errors.New("cannot be written as JSON; quote any key that is a number")
	}
	return data, nil
}
