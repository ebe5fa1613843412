package images

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/distribution/reference"
	"github.com/docker/docker/api/types/registry"

	"dockgate/authz/admission"
	"dockgate/engine"
)

// The daemon lists a repository's tags only while it pulls them under the host's names. So for
// "docker pull --all-tags", and for nothing else, the gateway asks the registry itself.

const (
	maxRemoteTags = 10_000
	listTimeout   = time.Minute
)

func (s *Store) remoteTags(ctx context.Context, repository reference.Named, header http.Header) (tags []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	host := reference.Domain(repository)
	if host == "docker.io" {
		host = "registry-1.docker.io"
	}
	credentials, _ := registry.DecodeAuthConfig(header.Get(registry.AuthHeader)) // as in the daemon, a broken header means none
	list := func(scheme string) ([]string, error) {
		session := &registrySession{credentials: credentials, start: &url.URL{Scheme: scheme, Host: host, Path: "/v2/" + reference.Path(repository) + "/tags/list"}}
		return session.tags(ctx, "repository:"+reference.Path(repository)+":pull")
	}
	if tags, err = list("https"); errors.Is(err, http.ErrSchemeMismatch) && s.insecure(ctx, host) {
		tags, err = list("http")
	}
	if err != nil {
		return nil, engine.Errorf(http.StatusBadGateway, "the gateway cannot list the tags of %s: %v\nPull each tag by its name.", reference.FamiliarName(repository), err)
	}
	return tags, nil
}

// insecure reports whether the daemon may speak plain HTTP to the registry.
func (s *Store) insecure(ctx context.Context, host string) bool {
	var info struct{ RegistryConfig registry.ServiceConfig }
	if s.Lookups.Get(ctx, "/info", nil, &info) != nil {
		return false
	}
	if index := info.RegistryConfig.IndexConfigs[host]; index != nil {
		return !index.Secure
	}
	addresses, _ := net.DefaultResolver.LookupIP(ctx, "ip", (&url.URL{Host: host}).Hostname()) // no address is in no network
	return slices.ContainsFunc(info.RegistryConfig.InsecureRegistryCIDRs, func(network *registry.NetIPNet) bool {
		return slices.ContainsFunc(addresses, (*net.IPNet)(network).Contains)
	})
}

type registrySession struct {
	start         *url.URL
	credentials   *registry.AuthConfig
	authorization string
}

var (
	nextPage           = regexp.MustCompile(`<([^>]*)>;\s*rel="?next`)
	challengeParameter = regexp.MustCompile(`(\w+)="([^"]*)"`)
)

func (r *registrySession) tags(ctx context.Context, scope string) (tags []string, err error) {
	for page := r.start; ; {
		var found struct{ Tags []string }
		header, err := r.get(ctx, page, r.authorization, &found)
		if challenge := header.Get("Www-Authenticate"); err != nil && challenge != "" && r.authorization == "" {
			if r.authorization, err = r.answer(ctx, challenge, scope); err == nil {
				continue
			}
		}
		if tags = append(tags, found.Tags...); err != nil {
			return nil, err
		} else if len(tags) > maxRemoteTags {
			return nil, fmt.Errorf("it has more than the limit of %d", maxRemoteTags)
		}
		link := nextPage.FindStringSubmatch(header.Get("Link"))
		if link == nil || len(found.Tags) == 0 {
			return tags, nil
		}
		next := *r.start // only the query is the registry's to choose
		_, next.RawQuery, _ = strings.Cut(link[1], "?")
		page = &next
	}
}

// answer returns the Authorization header that meets a challenge.
func (r *registrySession) answer(ctx context.Context, challenge, scope string) (authorization string, err error) {
	if r.credentials.Username != "" {
		request := http.Request{Header: http.Header{}}
		request.SetBasicAuth(r.credentials.Username, r.credentials.Password)
		authorization = request.Header.Get("Authorization")
	}
	switch bearer := strings.HasPrefix(strings.ToLower(challenge), "bearer"); {
	case !bearer && authorization == "":
		return "", errors.New("no basic auth credentials")
	case !bearer:
		return authorization, nil
	case r.credentials.RegistryToken != "":
		return "Bearer " + r.credentials.RegistryToken, nil
	}
	parameters := map[string]string{}
	for _, match := range challengeParameter.FindAllStringSubmatch(challenge, -1) {
		parameters[strings.ToLower(match[1])] = match[2]
	}
	realm, err := url.Parse(parameters["realm"])
	// A registry that was granted must not send the gateway to a place that was not.
	if err != nil || realm.Scheme != "https" && realm.Scheme != r.start.Scheme || admission.IsLocalHost(realm.Hostname()) && realm.Host != r.start.Host {
		return "", errors.New("the registry's token service is local or not encrypted")
	}
	query := realm.Query()
	query.Set("scope", scope)
	query.Set("service", parameters["service"])
	realm.RawQuery = query.Encode()
	var token struct {
		Token       string
		AccessToken string `json:"access_token"`
	}
	_, err = r.get(ctx, realm, authorization, &token)
	return "Bearer " + cmp.Or(token.Token, token.AccessToken), err
}

var registryClient = &http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}

// get shows nothing of a reply but its status, so that it is no way to read other services.
func (r *registrySession) get(ctx context.Context, target *url.URL, authorization string, out any) (http.Header, error) {
	request := &http.Request{Method: http.MethodGet, URL: target, Header: http.Header{"User-Agent": {"dockgate"}}}
	if authorization != "" {
		request.Header.Set("Authorization", authorization)
	}
	reply, err := registryClient.Do(request.WithContext(ctx))
	if errors.Is(err, http.ErrSchemeMismatch) {
		return nil, http.ErrSchemeMismatch
	} else if err != nil {
		return nil, fmt.Errorf("%s cannot be reached, or its certificate is not trusted", target.Host)
	}
	defer reply.Body.Close() //nolint:errcheck // Everything that counts has been read.
	if reply.StatusCode != http.StatusOK {
		return reply.Header, fmt.Errorf("%s answered %d %s", target.Host, reply.StatusCode, http.StatusText(reply.StatusCode))
	}
	if json.NewDecoder(io.LimitReader(reply.Body, engine.MaxBody)).Decode(out) != nil {
		return nil, fmt.Errorf("%s did not answer as a registry does", target.Host)
	}
	return reply.Header, nil
}
