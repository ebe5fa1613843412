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

	"github.com/containerd/platforms"
	"github.com/distribution/reference"
	"github.com/docker/docker/api/types/registry"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"dockgate/authz/host"
	"dockgate/engine"
	"dockgate/engine/daemon"
)

// The daemon lists a repository's tags only while it pulls them under the host's names, and never
// shows the digests of an index's platforms. For those two the gateway asks the registry itself.

const (
	maxRemoteTags   = 10_000
	registryTimeout = time.Minute
)

// askRegistry runs ask in a session on the repository, with the credentials in header.
func (s *Store) askRegistry(ctx context.Context, repository reference.Named, header http.Header, ask func(context.Context, *registrySession) error) error {
	ctx, cancel := context.WithTimeout(ctx, registryTimeout)
	defer cancel()
	host := reference.Domain(repository)
	if host == "docker.io" {
		host = "registry-1.docker.io"
	}
	session := &registrySession{daemon: s.Lookups, start: url.URL{Scheme: "https", Host: host}, repository: reference.Path(repository)}
	session.credentials, _ = registry.DecodeAuthConfig(header.Get(registry.AuthHeader)) // as in the daemon, a broken header means none
	err := ask(ctx, session)
	if errors.Is(err, http.ErrSchemeMismatch) && s.insecure(ctx, host) {
		session.start.Scheme = "http"
		return ask(ctx, session)
	}
	return err
}

var nextPage = regexp.MustCompile(`<[^>?]*\?([^>]*)>;\s*rel="?next`)

func (s *Store) remoteTags(ctx context.Context, repository reference.Named, header http.Header) (tags []string, err error) {
	err = s.askRegistry(ctx, repository, header, func(ctx context.Context, session *registrySession) error {
		for query := ""; ; {
			var page struct{ Tags []string }
			header, err := session.read(ctx, "tags/list", query, &page)
			if tags = append(tags, page.Tags...); len(tags) > maxRemoteTags {
				return fmt.Errorf("it has more than the limit of %d", maxRemoteTags)
			}
			link := nextPage.FindStringSubmatch(header.Get("Link"))
			if err != nil || link == nil || len(page.Tags) == 0 {
				return err
			}
			query = link[1]
		}
	})
	if err != nil {
		return nil, engine.Errorf(http.StatusBadGateway, "the gateway cannot list the tags of %s: %v\nPull each tag by its name.", reference.FamiliarName(repository), err)
	}
	return tags, nil
}

// platformOf returns the manifest that the daemon would pick from an index.
func (s *Store) platformOf(ctx context.Context, index reference.Canonical, t Transfer) (reference.Canonical, error) {
	var info struct{ OSType, Architecture string }
	if err := s.Lookups.Get(ctx, "/info", nil, &info); err != nil {
		return nil, err
	}
	name := cmp.Or(t.Platform, info.OSType+"/"+info.Architecture)
	wanted, err := platforms.Parse(name)
	var found ocispec.Index
	if err == nil {
		err = s.askRegistry(ctx, index, t.Header, func(ctx context.Context, session *registrySession) error {
			_, err := session.read(ctx, "manifests/"+index.Digest().String(), "", &found)
			return err
		})
	}
	matcher := platforms.Only(wanted)
	fitting := slices.DeleteFunc(found.Manifests, func(m ocispec.Descriptor) bool { return m.Platform == nil || !matcher.Match(*m.Platform) })
	if err != nil || len(fitting) == 0 {
		return nil, engine.Errorf(http.StatusBadGateway, "the daemon holds %s for another platform, and the gateway cannot find the digest for %s: %v\nPull it by that digest.",
			reference.FamiliarString(index), name, cmp.Or(err, errors.New("the registry lists none")))
	}
	best := fitting[0]
	for _, m := range fitting {
		if matcher.Less(*m.Platform, *best.Platform) {
			best = m
		}
	}
	return reference.WithDigest(reference.TrimNamed(index), best.Digest)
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
	daemon        *daemon.Client
	start         url.URL
	repository    string
	credentials   *registry.AuthConfig
	authorization string
}

// read gets a document of the repository's, and logs in if the registry asks.
func (r *registrySession) read(ctx context.Context, path, query string, out any) (http.Header, error) {
	target := r.start
	target.Path, target.RawQuery = "/v2/"+r.repository+"/"+path, query
	header, err := r.get(ctx, &target, r.authorization, out)
	challenge := header.Get("Www-Authenticate")
	if err == nil || challenge == "" {
		return header, err
	}
	if r.authorization, err = r.answer(ctx, challenge); err != nil {
		return nil, err
	}
	return r.get(ctx, &target, r.authorization, out)
}

var challengeParameter = regexp.MustCompile(`(\w+)="([^"]*)"`)

// answer returns the Authorization header that meets a challenge.
func (r *registrySession) answer(ctx context.Context, challenge string) (authorization string, err error) {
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
	if err != nil || realm.Scheme != "https" && realm.Scheme != r.start.Scheme ||
		realm.Host != r.start.Host && (host.IsLocalHost(realm.Hostname()) || host.ResolvesToLocal(ctx, r.daemon, realm.Hostname())) {
		return "", errors.New("the registry's token service is local or not encrypted")
	}
	query := realm.Query()
	query.Set("scope", "repository:"+r.repository+":pull")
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
	request := &http.Request{Method: http.MethodGet, URL: target, Header: http.Header{"User-Agent": {"dockgate"}, "Accept": append([]string{"application/json"}, manifestTypes...)}}
	if authorization != "" {
		request.Header.Set("Authorization", authorization)
	}
	reply, err := registryClient.Do(request.WithContext(ctx))
	if errors.Is(err, http.ErrSchemeMismatch) {
		return nil, http.ErrSchemeMismatch
	} else if err != nil {
		return nil, fmt.Errorf("%s cannot be reached, or its certificate is not trusted", target.Host)
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		return reply.Header, fmt.Errorf("%s answered %d %s", target.Host, reply.StatusCode, http.StatusText(reply.StatusCode))
	}
	if json.NewDecoder(io.LimitReader(reply.Body, engine.MaxBody)).Decode(out) != nil {
		return nil, fmt.Errorf("%s did not answer as a registry does", target.Host)
	}
	return reply.Header, nil
}
