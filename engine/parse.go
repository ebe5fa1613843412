package engine

import (
	"errors"
	"io"
	"net/http"
	"net/url"
	"os"
	"path"
	"reflect"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/versions"
)

const (
	// MaxBody is the size of the largest JSON request body.
	MaxBody = 4 << 20
	// MaxRefs is how many objects one request may name, as each can cost a look-up.
	MaxRefs = 1024
	// MaxName is the length of the longest name of an object. It is more than any image's name,
	// tag and digest together, and bounds the time that it takes to parse one.
	MaxName = 1024
	// MinVersion is the oldest API served. Below it, a start request can replace the HostConfig.
	MinVersion = "1.24"

	jsonType = "application/json"
)

// Parse reads r as the daemon would, and refuses what could be read in two ways. It consumes
// the body, unless that is an upload. Errors are of type [*Error].
func Parse(r *http.Request) (*Request, error) {
	request, err := ParseTarget(r.Method, r.URL)
	if err != nil {
		return nil, err
	}
	request.Header = r.Header
	if err := request.readBody(r); err != nil {
		return request, err
	}
	return request, request.findRefs()
}

// ParseTarget reads only the method and URL. The result has no body and no Refs.
func ParseTarget(method string, target *url.URL) (*Request, error) {
	if cleaned := path.Clean(target.Path); target.Path != cleaned && (cleaned == "/" || target.Path != cleaned+"/") {
		return nil, badRequest("the path %q is not clean", target.Path)
	}
	r := &Request{rawQuery: target.RawQuery}
	if err := r.parseQuery(); err != nil {
		return nil, err
	}
	r.Version, r.Path = splitVersion(target.Path)
	r.Route, r.name = Match(method, r.Path, r.Query)
	if r.Route == nil || r.name == "" && strings.Contains(r.Route.Path, "{") && r.Route.Resource != "" {
		return nil, Errorf(http.StatusNotFound, "page not found")
	}
	if r.Before(MinVersion) {
		return nil, badRequest("client version %s is too old. Minimum supported API version is %s, please upgrade your client to a newer version", r.Version, MinVersion)
	}
	r.typedName = r.name
	return r, nil
}

func badRequest(format string, args ...any) error {
	return Errorf(http.StatusBadRequest, format, args...)
}

func splitVersion(path string) (version, rest string) {
	if after, ok := strings.CutPrefix(path, "/v"); ok {
		rest = strings.TrimLeft(after, "0123456789.")
		if len(rest) < len(after) && strings.HasPrefix(rest, "/") {
			return after[:len(after)-len(rest)], rest
		}
	}
	return "", path
}

// Before reports whether the request asks for an API older than version. One that names no
// version gets the daemon's newest.
func (r *Request) Before(version string) bool {
	return r.Version != "" && versions.LessThan(r.Version, version)
}

// listParameters are those of which the daemon reads every value.
var listParameters = []string{"names", "t", "changes", "extrahosts", "securityopt", "type", "platform", "platforms"}

func (r *Request) parseQuery() (err error) {
	if r.rawQuery == "" {
		return nil
	}
	if r.Query, err = url.ParseQuery(r.rawQuery); err != nil {
		return badRequest("invalid query: %v", err)
	}
	for key, values := range r.Query {
		differs := func(value string) bool { return value != values[0] }
		if slices.ContainsFunc(values, differs) && !slices.Contains(listParameters, key) {
			return badRequest("the query gives the parameter %q more than one value", key)
		}
	}
	return nil
}

// MediaType is the Content-Type in header, in lower case and without parameters.
func MediaType(header http.Header) string {
	media, _, _ := strings.Cut(header.Get("Content-Type"), ";")
	return strings.ToLower(strings.TrimSpace(media))
}

// readBody lets the route, never the Content-Type, decide what the body is.
func (r *Request) readBody(in *http.Request) (err error) {
	var data []byte
	if in.ContentLength != 0 && in.Body != nil {
		media := MediaType(in.Header)
		switch {
		case len(in.Header["Content-Type"]) > 1:
			return badRequest("the request has more than one Content-Type")
		case media == "application/x-www-form-urlencoded" || strings.HasPrefix(media, "multipart/"):
			return badRequest("form bodies are refused, as they would override the query: set the Content-Type that %s takes", r.Route.Endpoint)
		case r.Route.Has(Upload) && media == jsonType:
			return badRequest("%s takes an archive, not Content-Type %s", r.Route.Endpoint, jsonType)
		case r.Route.Has(Upload):
			r.Upload, r.UploadLength = in.Body, in.ContentLength
			return nil
		}
		if data, err = readLimited(in); err != nil {
			return err
		}
		if r.Route.Body != nil && len(data) > 0 && media != jsonType {
			return badRequest("unsupported Content-Type header (%s): must be '%s'", in.Header.Get("Content-Type"), jsonType)
		}
	}
	if r.Route.Body == nil {
		return nil // some SDKs repeat the query in a body, which the daemon ignores and is not sent
	}
	r.Body = reflect.New(r.Route.Body).Interface()
	if len(data) == 0 {
		return nil
	}
	if err := checkBounds(data); err != nil {
		return err
	}
	return r.decode(data)
}

func readLimited(in *http.Request) (data []byte, err error) {
	if in.ContentLength <= MaxBody {
		data, err = io.ReadAll(io.LimitReader(in.Body, MaxBody+1))
	}
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, Errorf(http.StatusRequestTimeout, "the request body took too long to arrive")
	case err != nil:
		return nil, badRequest("cannot read the request body: %v", err)
	case in.ContentLength > MaxBody || len(data) > MaxBody:
		return nil, Errorf(http.StatusRequestEntityTooLarge, "the request body is larger than the limit of %d bytes", MaxBody)
	}
	return data, nil
}

func (r *Request) findRefs() (err error) {
	r.eachName(func(field *RequestField, name string) string {
		switch {
		case err != nil:
		case len(r.Refs) == MaxRefs:
			err = badRequest("the request names more than %d objects", MaxRefs)
		case len(name) > MaxName:
			err = badRequest("the name %.40q... is longer than %d bytes", name, MaxName)
		default:
			r.Refs = append(r.Refs, newRef(field, name))
		}
		return name
	})
	return err
}
