package engine

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"os"
	"path"
	"reflect"
	"strings"

	"github.com/docker/docker/api/types/registry"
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
	// newestVersion is the newest API whose parameters and fields are in the route table.
	newestVersion = "1.56"

	jsonType = "application/json"
	formType = "application/x-www-form-urlencoded"
	tarType  = "application/x-tar"
)

// Parse reads r as the daemon would, leaves out what no engine reads, and refuses what could be
// read in two ways. It consumes the body, unless that is an upload. Errors are of type [*Error].
func Parse(r *http.Request) (*Request, error) {
	request, err := ParseTarget(r.Method, r.URL)
	if err != nil {
		return nil, err
	}
	request.Header = r.Header
	if err := request.readBody(r); err != nil {
		return request, err
	}
	if err := request.checkHazards(); err != nil {
		return request, err
	}
	if err := request.checkMetadata(r.URL.RawQuery); err != nil {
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
	if r.rawQuery != "" {
		query, err := url.ParseQuery(r.rawQuery)
		if err != nil {
			return nil, badRequest("invalid query: %v", err)
		}
		r.Query = query
	}
	r.Version, r.Path = splitVersion(target.Path)
	r.Route, r.name = Match(method, r.Path, r.Query)
	if r.Route == nil || r.name == "" && r.Route.namesObjectInPath() {
		return nil, Errorf(http.StatusNotFound, "page not found")
	}
	if r.Before(MinVersion) {
		return nil, badRequest("client version %s is too old. Minimum supported API version is %s, "+
			"please upgrade your client to a newer version", r.Version, MinVersion)
	}
	r.typedName = r.name
	r.narrowQuery()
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

// MediaType is the Content-Type in header, in lower case and without parameters.
func MediaType(header http.Header) string {
	media, _, _ := strings.Cut(header.Get("Content-Type"), ";")
	return strings.ToLower(strings.TrimSpace(media))
}

// readBody lets the route, never the Content-Type, decide what the body is.
func (r *Request) readBody(in *http.Request) error {
	if r.Route.Body != nil {
		r.Body = reflect.New(r.Route.Body).Interface()
	}
	if in.ContentLength == 0 || in.Body == nil {
		return nil
	}
	if types := r.Header["Content-Type"]; len(types) > 1 {
		r.Header["Content-Type"] = types[:1] // the one that the daemon reads
	}
	if r.Route.Has(Upload) {
		return r.takeUpload(in)
	}
	data, err := readLimited(in)
	if err != nil || len(data) == 0 {
		return err
	}
	switch {
	case r.Route.Body == nil:
		return r.dropBody(data)
	case MediaType(r.Header) != jsonType && !r.Route.Has(AnyContentType):
		return badRequest("unsupported Content-Type header (%s): must be '%s'", r.Header.Get("Content-Type"), jsonType)
	}
	return r.decode(data)
}

// takeUpload leaves an archive unread.
func (r *Request) takeUpload(in *http.Request) error {
	switch media := MediaType(r.Header); {
	case media == formType || strings.HasPrefix(media, "multipart/"):
		return badRequest("the daemon would read this body as a form, which overrides the query: "+
			"put parameters in the query, and send an archive as %s", tarType)
	case media == jsonType: // as bollard calls its archives. A plugin inside the daemon would be sent them.
		r.Header.Set("Content-Type", tarType)
	}
	r.Upload = in.Body
	r.UploadLength = in.ContentLength
	return nil
}

// dropBody deals with a body on a route that takes none, where some SDKs repeat the query. It is
// not forwarded, so what an engine would have obeyed is moved or refused.
func (r *Request) dropBody(data []byte) error {
	switch media := MediaType(r.Header); {
	case r.Route.Has(LoginInBody) && media == jsonType && r.Header.Get(registry.AuthHeader) == "":
		return r.moveLogin(data)
	case media == formType && r.Route.Method == http.MethodPost:
		return r.checkForm(data)
	case strings.HasPrefix(media, "multipart/") && r.Route.Query != "":
		return badRequest("parameters belong in the query, not in a form body")
	}
	return nil
}

// moveLogin puts a registry login that came as the body in the header, where every engine reads it.
func (r *Request) moveLogin(data []byte) error {
	var login registry.AuthConfig
	if err := json.Unmarshal(data, &login); err != nil {
		return badRequest("invalid JSON: %v", err)
	}
	header, err := registry.EncodeAuthConfig(login)
	if err != nil {
		return err
	}
	r.Header.Set(registry.AuthHeader, header)
	return nil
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
	count := 0
	r.eachName(func(field *RequestField, name string) string {
		count++
		switch {
		case err != nil:
		case count > MaxRefs:
			err = badRequest("the request names more than %d objects", MaxRefs)
		case len(name) > MaxName:
			err = badRequest("the name %.40q... is longer than %d bytes", name, MaxName)
		case r.ref(field, name) == nil:
			r.Refs = append(r.Refs, newRef(field, name))
		}
		return name
	})
	return err
}
