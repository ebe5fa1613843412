package images

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/docker/docker/api/types/registry"
)

func TestTagsAreListedWithATokenAndInPages(t *testing.T) {
	var realm string
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch _, password, _ := r.BasicAuth(); {
		case r.URL.Path == "/token" && password == "right" && r.FormValue("scope") == "repository:team/app:pull":
			_, _ = fmt.Fprint(w, `{"token":"granted"}`)
		case r.Header.Get("Authorization") != "Bearer granted":
			w.Header().Set("Www-Authenticate", `Bearer realm="`+realm+`/token",service="test"`)
			http.Error(w, "private text", http.StatusUnauthorized)
		case r.FormValue("last") == "":
			w.Header().Set("Link", `</v2/team/app/tags/list?last=1>; rel="next"`)
			_, _ = fmt.Fprint(w, `{"tags":["1"]}`)
		default:
			_, _ = fmt.Fprint(w, `{"tags":["2"]}`)
		}
	}))
	defer server.Close()
	other := httptest.NewTLSServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		t.Error("the registry sent the gateway to another local service")
	}))
	defer other.Close()
	registryClient.Transport = server.Client().Transport
	defer func() { registryClient.Transport = nil }()
	list := func(password string) ([]string, error) {
		repository, _ := Parse(server.Listener.Addr().String() + "/team/app")
		credentials, _ := registry.EncodeAuthConfig(registry.AuthConfig{Username: "alice", Password: password})
		return new(Store).remoteTags(t.Context(), repository, http.Header{registry.AuthHeader: {credentials}})
	}

	realm = server.URL
	if tags, err := list("right"); !slices.Equal(tags, []string{"1", "2"}) {
		t.Errorf("got %q, %v", tags, err)
	}
	if _, err := list("wrong"); err == nil || !strings.Contains(err.Error(), "401") || strings.Contains(err.Error(), "private") {
		t.Errorf("with a wrong password: %v", err)
	}
	realm = other.URL
	if _, err := list("right"); err == nil || !strings.Contains(err.Error(), "is local") {
		t.Errorf("with a token service elsewhere: %v", err)
	}
}
