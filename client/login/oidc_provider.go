package login

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"
	"unicode"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"

	"dockgate/proxy/login/wire"
)

const (
	// providerTimeout bounds one call, and signInTimeout the wait for the person.
	providerTimeout = 10 * time.Second
	signInTimeout   = 10 * time.Minute
)

// provider is an OIDC provider that has answered.
type provider struct {
	wire.Provider
	client *http.Client
	config oauth2.Config
	// verifier leaves the time to the gateway, whose clock is the one that counts.
	verifier *oidc.IDTokenVerifier
	// nonce is that of the sign-in, if there is one.
	nonce string
}

func discover(ctx context.Context, named wire.Provider) (*provider, error) {
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true}
	if named.CA != "" {
		roots, _ := x509.SystemCertPool() // a system without any has the named one alone
		transport.TLSClientConfig = &tls.Config{RootCAs: cmp.Or(roots, x509.NewCertPool())}
		transport.TLSClientConfig.RootCAs.AppendCertsFromPEM([]byte(named.CA))
	}
	p := &provider{Provider: named, client: &http.Client{Transport: onlyHTTPS{transport}, Timeout: providerTimeout}}
	found, err := oidc.NewProvider(p.context(ctx), p.Issuer)
	if err != nil {
		return nil, p.explain(err)
	}
	p.verifier = found.Verifier(&oidc.Config{ClientID: p.ClientID, SkipExpiryCheck: true})
	p.config = oauth2.Config{ClientID: p.ClientID, ClientSecret: p.ClientSecret, Scopes: p.Scopes, Endpoint: found.Endpoint()}
	if p.ClientSecret == "" { // or the library tries a password first, and sends each failed call twice
		p.config.Endpoint.AuthStyle = oauth2.AuthStyleInParams
	}
	return p, nil
}

// onlyHTTPS keeps tokens off the wire, whichever addresses and redirects a provider gives.
type onlyHTTPS struct{ http.RoundTripper }

func (t onlyHTTPS) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.URL.Scheme != "https" {
		return nil, errors.New("not an https address")
	}
	return t.RoundTripper.RoundTrip(r)
}

func (p *provider) context(ctx context.Context) context.Context {
	return oidc.ClientContext(ctx, p.client)
}

// explain tells a provider that says no from one that is down.
func (p *provider) explain(err error) error {
	answer, ok := errors.AsType[*oauth2.RetrieveError](err)
	if ok && answer.ErrorCode != "" && answer.Response.StatusCode < 500 && answer.Response.StatusCode != http.StatusTooManyRequests {
		return p.refusal(answer.ErrorCode, answer.ErrorDescription)
	}
	return fmt.Errorf("cannot reach the provider %s: %.300s", p.Issuer, err.Error())
}

func (p *provider) refusal(code, description string) error {
	return signInError{fmt.Errorf("the provider %s refuses: %.300s", p.Issuer, strings.TrimSpace(code+" "+description))}
}

func (p *provider) idToken(tokens *oauth2.Token) (string, error) {
	token, _ := tokens.Extra("id_token").(string)
	if token == "" {
		return "", signInError{fmt.Errorf("the provider %s gave no ID token", p.Issuer)}
	}
	return token, nil
}

// checkPage refuses an address that must reach neither a browser's command line nor a terminal.
func (p *provider) checkPage(address string) error {
	if !strings.HasPrefix(address, "https://") || !plain(address) {
		return fmt.Errorf("the provider %s names the page %.200q, which is not an https URL", p.Issuer, address)
	}
	return nil
}

func plain(text string) bool {
	return !strings.ContainsFunc(text, func(c rune) bool { return !unicode.IsPrint(c) })
}

var errNobodySignedIn = errors.New("nobody signed in before the time ran out: run the command again")

// byDevice has the person enter a code on any machine that has a browser.
func (p *provider) byDevice(ctx context.Context, out io.Writer, parameters []oauth2.AuthCodeOption) (*oauth2.Token, error) {
	if p.config.Endpoint.DeviceAuthURL == "" {
		return nil, fmt.Errorf("the provider %s has no device flow: leave --device out", p.Issuer)
	}
	// Some providers demand PKCE here too, and the others ignore it.
	proof := oauth2.GenerateVerifier()
	parameters = append(parameters, oauth2.S256ChallengeOption(proof))
	if p.ClientSecret != "" {
		parameters = append(parameters, oauth2.SetAuthURLParam("client_secret", p.ClientSecret))
	}
	device, err := p.config.DeviceAuth(p.context(ctx), parameters...)
	if err != nil {
		return nil, p.explain(err)
	}
	page := cmp.Or(device.VerificationURIComplete, device.VerificationURI)
	if err := p.checkPage(page); err != nil {
		return nil, err
	}
	fmt.Fprintf(out, "Open this page on any machine, and sign in with the code %.40q:\n\n  %s\n\n", device.UserCode, page)
	ctx, cancel := context.WithTimeout(ctx, signInTimeout)
	defer cancel()
	tokens, err := p.config.DeviceAccessToken(p.context(ctx), device, oauth2.VerifierOption(proof))
	switch {
	case err == nil:
		return tokens, nil
	case errors.Is(ctx.Err(), context.DeadlineExceeded) || !device.Expiry.IsZero() && time.Now().After(device.Expiry):
		return nil, errNobodySignedIn
	}
	return nil, p.explain(err)
}
