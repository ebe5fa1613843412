package oidc

import (
	"cmp"
	"context"
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"time"

	gooidc "github.com/coreos/go-oidc/v3/oidc"
	"github.com/go-jose/go-jose/v4"
	"golang.org/x/time/rate"
)

const (
	// maxKeyAge is how long a key that the provider has withdrawn still counts.
	maxKeyAge = 5 * time.Minute
	// Anyone can send a token that no known key has signed, so fetches have a rate.
	fetchInterval = 5 * time.Second
	fetchBurst    = 3
	fetchTimeout  = 5 * time.Second
	maxDocument   = 1 << 20
)

// ErrUnavailable says that a provider's keys cannot be had now. The gateway's log has the cause.
var ErrUnavailable = errors.New("the gateway cannot reach the provider")

var errSignature = errors.New("no key of the provider has signed it")

// keySet holds one provider's signing keys. go-oidc's own would keep a withdrawn key for ever, and
// ask the provider once for each bad token.
type keySet struct {
	Location
	client  *http.Client
	fetches *rate.Limiter

	mu       sync.Mutex
	keys     []jose.JSONWebKey
	fetched  time.Time
	down     bool          // the last fetch failed
	fetching chan struct{} // closed when the fetch under way ends; nil if there is none
}

func newKeySet(l Location) *keySet {
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true}
	if l.CertificateAuthority != "" {
		transport.TLSClientConfig = &tls.Config{RootCAs: x509.NewCertPool()}
		transport.TLSClientConfig.RootCAs.AppendCertsFromPEM([]byte(l.CertificateAuthority))
	}
	onlyHTTPS := func(next *http.Request, earlier []*http.Request) error {
		if next.URL.Scheme != "https" || len(earlier) > 3 {
			return errors.New("too many redirects, or one that is not https")
		}
		return nil
	}
	return &keySet{
		Location: l,
		client:   &http.Client{Transport: transport, CheckRedirect: onlyHTTPS},
		fetches:  rate.NewLimiter(rate.Every(fetchInterval), fetchBurst),
	}
}

// signer returns the key that has signed a token.
func (s *keySet) signer(ctx context.Context, token *jose.JSONWebSignature) (crypto.PublicKey, error) {
	if key, err := s.knownSigner(token); err == nil {
		return key, nil
	}
	if done := s.refresh(); done != nil {
		select {
		case <-done:
		case <-ctx.Done():
			return nil, s.unavailable()
		}
	}
	return s.knownSigner(token)
}

func (s *keySet) knownSigner(token *jose.JSONWebSignature) (crypto.PublicKey, error) {
	s.mu.Lock()
	keys := s.keys
	fresh := time.Since(s.fetched) < maxKeyAge
	down := s.down
	s.mu.Unlock()
	if !fresh {
		return nil, s.unavailable()
	}
	id := token.Signatures[0].Header.KeyID
	for _, key := range keys {
		if id != "" && id != key.KeyID {
			continue
		}
		if _, err := token.Verify(key); err == nil {
			return key.Key, nil
		}
	}
	if down {
		return nil, s.unavailable()
	}
	return nil, errSignature
}

func (s *keySet) unavailable() error {
	return fmt.Errorf("%w %s: try again shortly; the gateway's log has the cause", ErrUnavailable, s.URL)
}

// refresh returns the end of the fetch that is worth waiting for, or nil. Only one caller at a time
// waits for a provider that was down.
func (s *keySet) refresh() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.fetching != nil && s.down:
		return nil
	case s.fetching == nil && s.fetches.Allow():
		s.fetching = make(chan struct{})
		go s.update()
	}
	return s.fetching
}

func (s *keySet) update() {
	ctx, cancel := context.WithTimeout(context.Background(), fetchTimeout)
	defer cancel()
	keys, err := s.fetch(ctx)
	if err != nil {
		slog.Warn("cannot get the keys of an OIDC provider", "issuer", s.URL, "error", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.down = err != nil
	if err == nil {
		s.keys = keys
		s.fetched = time.Now()
	}
	close(s.fetching)
	s.fetching = nil
}

func (s *keySet) fetch(ctx context.Context) (keys []jose.JSONWebKey, err error) {
	var provider gooidc.ProviderConfig
	discovery := cmp.Or(s.DiscoveryURL, strings.TrimSuffix(s.URL, "/")+"/.well-known/openid-configuration")
	if err := s.get(ctx, discovery, &provider); err != nil {
		return nil, err
	}
	if provider.IssuerURL != s.URL {
		return nil, fmt.Errorf("the provider calls itself %.200q; issuer.url must be exactly that", provider.IssuerURL)
	}
	var set struct{ Keys []json.RawMessage }
	if err := s.get(ctx, provider.JWKSURL, &set); err != nil {
		return nil, err
	}
	for _, text := range set.Keys {
		// A key of a kind that is unknown here must not hide the others.
		var key jose.JSONWebKey
		if key.UnmarshalJSON(text) == nil && key.IsPublic() && key.Use != "enc" {
			keys = append(keys, key)
		}
	}
	return keys, nil
}

func (s *keySet) get(ctx context.Context, address string, document any) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil || request.URL.Scheme != "https" {
		return fmt.Errorf("%.200q is not an https URL", address)
	}
	reply, err := s.client.Do(request)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answers with status %d", address, reply.StatusCode)
	}
	if err := json.NewDecoder(io.LimitReader(reply.Body, maxDocument)).Decode(document); err != nil {
		return fmt.Errorf("%s is not a JSON document of up to %d MiB: %w", address, maxDocument>>20, err)
	}
	return nil
}
