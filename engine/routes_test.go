package engine

import (
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/gorilla/mux"
	"go.yaml.in/yaml/v3"
	"pgregory.net/rapid"
)

func TestEveryRouteOfTheEnginesSpecHasARow(t *testing.T) {
	text, err := os.ReadFile(filepath.Join(daemonSource(t), "api", "swagger.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	var spec struct {
		Paths map[string]map[string]yaml.Node
	}
	if err := yaml.Unmarshal(text, &spec); err != nil || len(spec.Paths) < 90 {
		t.Fatalf("read %d paths: %v", len(spec.Paths), err)
	}
	slot := regexp.MustCompile(`\{[^}]*\}`)
	for path, methods := range spec.Paths {
		for method := range methods {
			route, _ := Match(strings.ToUpper(method), slot.ReplaceAllString(path, "x"), nil)
			if route == nil || slot.ReplaceAllString(route.Path, "x") != slot.ReplaceAllString(path, "x") {
				t.Errorf("%s %s has no row of its own", method, path)
			}
		}
	}
}

func TestTargetsMapToRights(t *testing.T) {
	for call, want := range map[string]string{
		"GET /v1.41/containers/json":                "list containers",
		"GET /v01.041./containers/web/json":         "get containers web",
		"GET /v1.41%2Fvolumes":                      "list volumes",
		"GET http://elsewhere/%76olumes":            "list volumes",
		"GET /volumes/create":                       "get volumes create",
		"DELETE /containers/json":                   "delete containers json",
		"DELETE /containers/a/checkpoints/b":        "delete containers/checkpoints a",
		"DELETE /containers/a/b/checkpoints/c":      "delete containers a/b/checkpoints/c",
		"GET /images/a/get/json":                    "get images a/get",
		"POST /images/localhost:5000/team/app/push": "create images/push localhost:5000/team/app",
		"POST /images/create?fromImage=a":           "create images/pull",
		"POST /images/create?fromImage=&fromSrc=-":  "create images/import",
		"GET /containers/web/attach/ws":             "create containers/attach web",
		"GET /networks/":                            "list networks",
		"HEAD /_ping":                               "get",
		"OPTIONS /anything":                         "options anything",
		"GET /containers/json?all=1&all=1":          "list containers",
		"GET /images/get?names=a&names=b":           "get images/save",
		"GET /containers/json?all=1&all=0":          "list containers",
		"GET /containers/json?all=%zz":              "400",
		"GET /containers/json?a=1;all=1":            "400",
		"GET /v1.23/info":                           "400",
		"GET /v1.4/info":                            "400",
		"GET //info":                                "400",
		"GET /containers/%2e%2e/info":               "400",
		"GET /containers/./json":                    "400",
		"GET /v1.41/v1.41/info":                     "404",
		"GET /info/":                                "404",
		"GET /Info":                                 "404",
		"HEAD /info":                                "404",
		"DELETE /containers/":                       "404",
		"POST /containers/web/copy":                 "404",
		"GET /services/a/b":                         "404",
		"POST /moby.buildkit.v1.Control/Solve":      "404",
	} {
		method, target, _ := strings.Cut(call, " ")
		parsed, err := url.ParseRequestURI(target)
		if err != nil {
			t.Fatal(err)
		}
		if got := outcome(ParseTarget(method, parsed)); got != want {
			t.Errorf("%s: got %q, want %q", call, got, want)
		}
	}
}

// The index must not change which row wins from what one router with all rows in order gives.
func TestTheIndexMatchesLikeOneRouter(t *testing.T) {
	whole := mux.NewRouter()
	var words []string
	for _, route := range Routes {
		if route.When == "" {
			whole.Methods(route.Method).Path(patterns.Replace(route.Path)).Handler(routeHandler{route: route})
			words = append(words, strings.Split(route.Path, "/")[1:]...)
		}
	}
	rapid.Check(t, func(t *rapid.T) {
		for range 50 {
			like := rapid.SampledFrom(Routes).Draw(t, "like")
			name := strings.Join(rapid.SliceOfN(rapid.SampledFrom(words), 1, 3).Draw(t, "name"), "/")
			path := strings.NewReplacer("{*}", name, "{}", name).Replace(like.Path)
			var want *Route
			if match := (mux.RouteMatch{}); whole.Match(&http.Request{Method: like.Method, URL: &url.URL{Path: path}}, &match) {
				want = match.Handler.(routeHandler).route
			}
			if got, _ := Match(like.Method, path, nil); got != want {
				t.Fatalf("%s %s: got %v, want %v", like.Method, path, got, want)
			}
		}
	})
}
