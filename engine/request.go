package engine

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/filters"
)

// Request is a parsed call. The one that [Parse] returns is the user's view, which is judged and
// keeps the names that the client typed. [Request.Bind] makes the copy that the daemon is sent.
type Request struct {
	Route   *Route
	Version string // as the client wrote it; empty means the daemon's newest
	Path    string // as the client sent it, decoded and without the version
	// Query is changed through SetQuery.
	Query  url.Values
	Header http.Header
	// Body points to a value of the type Route.Body, or is nil. Call BodyChanged after changing it.
	Body any
	// Unknown lists what is forwarded with a value although no known engine reads it, as a newer
	// one may: fields of the body by their path, and query parameters with a "?" in front.
	Unknown []string
	// LeftOut lists the query parameters that a newer engine may read and that are not forwarded.
	// Only code that lets the client's own request through has to judge them.
	LeftOut []string
	// Refs are the objects that the request names.
	Refs []*Ref
	// Upload is the unread archive, of UploadLength bytes or -1, on a route that takes one.
	Upload       io.Reader
	UploadLength int64

	name, typedName string // in the path
	rawQuery        string // as sent, until the query changes
	data            []byte // the JSON for the daemon, until the body changes
	extras          []extra
	bodyChanged     bool
}

// Target is the object that the route's own right is asked for, or nil.
func (r *Request) Target() *Ref {
	for _, ref := range r.Refs {
		if ref.Main {
			return ref
		}
	}
	return nil
}

// NameInPath is the name in the path as the client typed it, if the route has one.
func (r *Request) NameInPath() string { return r.typedName }

// Bool reads a query parameter by the daemon's rule, under which "off" is true.
func (r *Request) Bool(key string) bool { return isSet(r.Query.Get(key)) }

// SetQuery replaces a query parameter, or removes it if there are no values.
func (r *Request) SetQuery(key string, values ...string) {
	if slices.Equal(r.Query[key], values) {
		return
	}
	r.rawQuery = ""
	if r.Query == nil {
		r.Query = url.Values{}
	}
	r.Query[key] = values
	if len(values) == 0 {
		delete(r.Query, key)
	}
}

// Filters decodes the "filters" parameter, in either of its forms.
func (r *Request) Filters() (filters.Args, error) {
	args, err := filters.FromJSON(r.Query.Get("filters"))
	if err != nil {
		return args, badRequest("%v", err)
	}
	return args.Clone(), nil
}

// SetFilters replaces the "filters" parameter.
func (r *Request) SetFilters(args filters.Args) {
	r.SetQuery("filters", FilterQuery(args)["filters"]...)
}

// FilterQuery is a query with only the given filters.
func FilterQuery(args filters.Args) url.Values {
	text, _ := filters.ToJSON(args) // maps of strings always encode
	return url.Values{"filters": {text}}
}

// BodySize is how many bytes of JSON the request holds.
func (r *Request) BodySize() int { return len(r.data) }

// BodyChanged makes the daemon get Body, in place of the bytes that the client sent.
func (r *Request) BodyChanged() { r.bodyChanged = true }

// Bind returns a copy of the request with each Ref's Address in place of its name. Changing the
// copy's query or body leaves r as it is; the two share Header and Upload.
func (r *Request) Bind() (*Request, error) {
	data, err := r.encode()
	if err != nil {
		return nil, err
	}
	bound := *r
	bound.Query = maps.Clone(r.Query)
	if r.Body != nil {
		bound.Body = reflect.New(r.Route.Body).Interface()
	}
	if len(data) > 0 {
		if err := json.Unmarshal(data, bound.Body); err != nil {
			return nil, err
		}
	}
	if slices.ContainsFunc(r.Refs, func(ref *Ref) bool { return ref.Address != ref.Typed }) {
		bound.eachName(func(field *RequestField, name string) string { return r.ref(field, name).Address })
	}
	return &bound, nil
}

// ref returns the Ref for a name in a field, or nil. A name that is repeated there has only one.
func (r *Request) ref(field *RequestField, typed string) *Ref {
	for _, ref := range r.Refs {
		if ref.RequestField == field && ref.Typed == typed {
			return ref
		}
	}
	return nil
}

// RefsIn returns the names in one field of the request.
func (r *Request) RefsIn(where FieldName) []*Ref {
	return slices.DeleteFunc(slices.Clone(r.Refs), func(ref *Ref) bool { return ref.Where != where })
}

func (r *Request) eachName(rename func(*RequestField, string) string) {
	for i := range r.Route.Fields {
		field := &r.Route.Fields[i]
		field.each(r, func(name string) string {
			if name == "" {
				return name
			}
			return rename(field, name)
		})
	}
}

// Versioned puts an API version in front of path, unless it is empty, which means the newest.
func Versioned(version, path string) string {
	if version == "" {
		return path
	}
	return "/v" + version + path
}

// URL is the target that the daemon is sent.
func (r *Request) URL() *url.URL {
	target := &url.URL{Path: r.Path, RawQuery: r.rawQuery}
	if r.name != r.typedName {
		start := strings.IndexByte(r.Route.Path, '{')
		target.Path = r.Path[:start] + r.name + r.Path[start+len(r.typedName):]
	}
	target.Path = Versioned(r.Version, target.Path)
	if target.RawQuery == "" {
		target.RawQuery = r.Query.Encode()
	}
	return target
}

// Shown is the body as a plugin may see it: its JSON, less credentials.
func (r *Request) Shown() ([]byte, error) {
	switch {
	case r.Route.Has(Withheld):
		return nil, nil
	case r.Route.Has(Redacted):
		return json.Marshal(r.Body)
	}
	return r.encode()
}

// HopHeaders concern one connection, and so are never passed on.
var HopHeaders = []string{
	"Connection", "Keep-Alive", "Proxy-Connection", "Te", "Trailer", "Transfer-Encoding", "Upgrade", "Expect",
	"Proxy-Authorization", "Http2-Settings",
}

// HTTP builds the call to the daemon from the parse. It shares Header with r.
func (r *Request) HTTP(ctx context.Context) (*http.Request, error) {
	data, err := r.encode()
	if err != nil {
		return nil, err
	}
	upgrade := r.Header["Upgrade"]
	for _, key := range HopHeaders {
		delete(r.Header, key)
	}
	if r.Route.Has(Hijack) && len(upgrade) > 0 {
		r.Header["Upgrade"], r.Header["Connection"] = upgrade, []string{"Upgrade"}
	}
	out := NewHTTP(ctx, r.Route.Method, r.URL(), r.Header, data)
	if r.Upload != nil {
		out.Body = io.NopCloser(r.Upload)
		out.ContentLength = r.UploadLength
	}
	return out, nil
}

// Send forwards a request as it then stands, and returns as soon as the reply's header is in.
type Send func(context.Context) (*http.Response, error)

// NewHTTP makes a request whose body, if any, is in memory, which GetBody tells the transport.
func NewHTTP(ctx context.Context, method string, target *url.URL, header http.Header, data []byte) *http.Request {
	out := &http.Request{Method: method, URL: target, Host: "docker", Header: header}
	if len(data) > 0 {
		out.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil }
		out.Body = io.NopCloser(bytes.NewReader(data))
		out.ContentLength = int64(len(data))
		if MediaType(header) != jsonType {
			header.Set("Content-Type", jsonType)
		}
	}
	return out.WithContext(ctx)
}
