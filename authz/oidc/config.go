// Package oidc turns the ID tokens of OpenID Connect providers into users. [Compile] reads the
// "jwt" list of an AuthenticationConfiguration, with no network; a [Verifier] checks tokens
// against the result.
package oidc

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"
	"time"

	"dockgate/authz"
	"dockgate/internal/suggest"
)

// Config is one entry of "jwt". All but Client and CertificateTTL is as in Kubernetes.
type Config struct {
	Issuer struct {
		Location            `yaml:",inline"`
		Audiences           []string `yaml:"audiences"`
		AudienceMatchPolicy string   `yaml:"audienceMatchPolicy"`
	} `yaml:"issuer"`
	ClaimValidationRules []ClaimRule `yaml:"claimValidationRules"`
	ClaimMappings        struct {
		Username Mapping  `yaml:"username"`
		Groups   *Mapping `yaml:"groups"`
	} `yaml:"claimMappings"`
	UserValidationRules []Rule `yaml:"userValidationRules"`

	Client         *Client       `yaml:"client"`
	CertificateTTL time.Duration `yaml:"certificateTTL"`
}

// Location is all that decides where a provider's keys come from.
type Location struct {
	URL          string `yaml:"url"`
	DiscoveryURL string `yaml:"discoveryURL"`
	// CertificateAuthority is PEM text. It replaces the system's CAs.
	CertificateAuthority string `yaml:"certificateAuthority"`
}

// Client is how `dockgate login` is registered at the provider. Anyone who reaches the gateway can read it.
type Client struct {
	ID string `yaml:"id"`
	// Secret is for providers that demand one even of programs on a user's machine.
	Secret      string   `yaml:"secret"`
	Scopes      []string `yaml:"scopes"`
	RedirectURL string   `yaml:"redirectURL"`
}

const (
	personTTL = 12 * time.Hour
	jobTTL    = time.Hour
	maxTTL    = 24 * time.Hour

	maxIssuers = 64
)

// Issuer is a provider whose tokens count.
type Issuer struct {
	Location
	// Client is nil unless people sign in there.
	Client *Client

	audiences []string
	ttl       time.Duration
	rules
}

// Issuers are the providers of one policy.
type Issuers []*Issuer

// Compile checks the entries of "jwt". Each mistake is an [authz.FieldError] below that key.
func Compile(configs []Config) (Issuers, error) {
	if len(configs) > maxIssuers {
		return nil, fmt.Errorf("has more than %d issuers", maxIssuers)
	}
	var issuers Issuers
	var all authz.Faults
	for i, config := range configs {
		var faults authz.Faults
		issuer := config.compile(&faults)
		issuers.checkDistinct(issuer, &faults)
		issuers = append(issuers, issuer)
		all.Add(authz.Item("", i), faults.Err())
	}
	return issuers, all.Err()
}

func (c Config) compile(faults *authz.Faults) *Issuer {
	issuer := &Issuer{Location: c.Issuer.Location, audiences: c.Issuer.Audiences, rules: c.compileRules(faults)}
	issuer.check(faults)
	if len(issuer.audiences) == 0 || slices.Contains(issuer.audiences, "") {
		faults.Addf("issuer.audiences", "list the aud values that tokens for this gateway have, such as [dockgate]")
	}
	if policy := c.Issuer.AudienceMatchPolicy; policy != "" {
		faults.Add("issuer.audienceMatchPolicy", suggest.OneOf("policy", policy, "MatchAny"))
	} else if len(issuer.audiences) > 1 {
		faults.Addf("issuer.audienceMatchPolicy", "must be MatchAny when there are several audiences")
	}
	issuer.ttl = cmp.Or(c.CertificateTTL, jobTTL)
	if c.Client != nil {
		issuer.Client = c.Client.compile(issuer.audiences, faults)
		issuer.ttl = cmp.Or(c.CertificateTTL, personTTL)
	}
	if issuer.ttl < time.Second || issuer.ttl > maxTTL {
		faults.Addf("certificateTTL", "must be from 1s to %.0fh", maxTTL.Hours())
	}
	return issuer
}

func (l Location) check(faults *authz.Faults) {
	faults.Add("issuer.url", checkHTTPS(l.URL))
	if l.DiscoveryURL != "" {
		faults.Add("issuer.discoveryURL", checkHTTPS(l.DiscoveryURL))
		if strings.TrimSuffix(l.DiscoveryURL, "/") == strings.TrimSuffix(l.URL, "/") {
			faults.Addf("issuer.discoveryURL", "is the whole address of the discovery document, so it differs from url; leave it out")
		}
	}
	if l.CertificateAuthority != "" && !x509.NewCertPool().AppendCertsFromPEM([]byte(l.CertificateAuthority)) {
		faults.Addf("issuer.certificateAuthority", `holds no PEM certificate; give the text itself, after "|", and not a file's name`)
	}
}

func checkHTTPS(address string) error {
	parsed, err := url.Parse(address)
	if err != nil || parsed.Scheme != "https" || parsed.Hostname() == "" {
		return errors.New("must be an https URL, such as https://id.example.com")
	}
	if parsed.User != nil || strings.ContainsAny(address, "?#") {
		return errors.New("must not hold a user, a query or a fragment")
	}
	return nil
}

func (c Client) compile(audiences []string, faults *authz.Faults) *Client {
	if c.ID == "" {
		faults.Addf("client.id", "is missing; give the client ID that the provider has for dockgate")
	} else if !slices.Contains(audiences, c.ID) {
		faults.Addf("client.id", "is the audience of this client's tokens; add %q to issuer.audiences", c.ID)
	}
	if c.Scopes == nil {
		c.Scopes = []string{"email", "profile", "offline_access"}
	}
	if !slices.Contains(c.Scopes, "openid") {
		c.Scopes = append([]string{"openid"}, c.Scopes...)
	}
	c.RedirectURL = cmp.Or(c.RedirectURL, "http://127.0.0.1/callback")
	redirect, err := url.Parse(c.RedirectURL)
	if err != nil || redirect.Scheme != "http" || redirect.Hostname() != "localhost" && !net.ParseIP(redirect.Hostname()).IsLoopback() {
		faults.Addf("client.redirectURL", "must be an http URL on the loopback, such as http://127.0.0.1:8000/callback")
	}
	return &c
}

// checkDistinct keeps one provider from speaking for another's users.
func (all Issuers) checkDistinct(next *Issuer, faults *authz.Faults) {
	if all.byURL(next.URL) != nil {
		faults.Addf("issuer.url", "is listed twice; merge the two entries")
	}
	if first := all.ForPeople(); first != nil && next.Client != nil {
		faults.Addf("client", "people already sign in at %s; only one issuer can have a client", first.URL)
	}
	if owner := all.Owner(next.username.prefix); owner != "" {
		faults.Addf("claimMappings.username.prefix", "belongs to %s; give each issuer its own", owner)
	}
	if owner := all.Owner(next.groups.prefix); owner != "" {
		faults.Addf("claimMappings.groups.prefix", "belongs to %s; give each issuer its own", owner)
	}
}

func (all Issuers) find(wanted func(*Issuer) bool) *Issuer {
	if i := slices.IndexFunc(all, wanted); i >= 0 {
		return all[i]
	}
	return nil
}

func (all Issuers) byURL(address string) *Issuer {
	return all.find(func(issuer *Issuer) bool { return issuer.URL == address })
}

// ForPeople is the issuer that has a client, or nil.
func (all Issuers) ForPeople() *Issuer {
	return all.find(func(issuer *Issuer) bool { return issuer.Client != nil })
}

// Prefixes are those of the users and groups of [Issuers.ForPeople]. Each is empty if there are none.
func (all Issuers) Prefixes() (user, group string) {
	if issuer := all.ForPeople(); issuer != nil {
		return issuer.username.prefix, issuer.groups.prefix
	}
	return "", ""
}

// Owner is the URL of the issuer whose prefix a user's or group's name has, or empty.
func (all Issuers) Owner(name string) string {
	prefix := prefixOf(name)
	owner := all.find(func(issuer *Issuer) bool { return issuer.username.prefix == prefix || issuer.groups.prefix == prefix })
	if prefix == "" || owner == nil {
		return ""
	}
	return owner.URL
}
