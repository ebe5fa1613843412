package webhook

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"time"

	"dockgate/authz"
	"dockgate/authz/cel/expression"
	"dockgate/internal/suggest"
)

// Config is the "webhook" of an entry in an AuthorizationConfiguration.
type Config struct {
	URL string `yaml:"url"`
	// Socket, if set, is a unix socket to connect to in place of the URL's host.
	Socket   string `yaml:"socket"`
	CAFile   string `yaml:"caFile"`
	CertFile string `yaml:"certFile"`
	KeyFile  string `yaml:"keyFile"`

	Timeout         time.Duration      `yaml:"timeout"`
	FailurePolicy   string             `yaml:"failurePolicy"`
	MatchConditions []expression.Named `yaml:"matchConditions"`

	AuthorizedTTL             time.Duration `yaml:"authorizedTTL"`
	UnauthorizedTTL           time.Duration `yaml:"unauthorizedTTL"`
	CacheAuthorizedRequests   *bool         `yaml:"cacheAuthorizedRequests"`
	CacheUnauthorizedRequests *bool         `yaml:"cacheUnauthorizedRequests"`

	SubjectAccessReviewVersion               string `yaml:"subjectAccessReviewVersion"`
	MatchConditionSubjectAccessReviewVersion string `yaml:"matchConditionSubjectAccessReviewVersion"`
}

const (
	defaultTimeout = 3 * time.Second
	maxTimeout     = 30 * time.Second

	defaultAuthorizedTTL   = 5 * time.Minute
	defaultUnauthorizedTTL = 30 * time.Second

	// idleTime also ends the connections of a webhook that a reload has replaced.
	idleTime = 90 * time.Second
	maxIdle  = 64
)

func (c Config) check(faults *authz.Faults) {
	require := func(ok bool, field, problem string) {
		if !ok {
			faults.Addf(field, "%s", problem)
		}
	}
	faults.Add("url", c.checkURL())
	require(c.Timeout >= 0 && c.Timeout <= maxTimeout, "timeout", "must be above 0 and at most "+maxTimeout.String())
	require(c.AuthorizedTTL >= 0, "authorizedTTL", "cannot be negative")
	require(c.UnauthorizedTTL >= 0, "unauthorizedTTL", "cannot be negative")
	require(cmp.Or(c.SubjectAccessReviewVersion, "v1") == "v1", "subjectAccessReviewVersion", "only v1 is supported")
	require(cmp.Or(c.MatchConditionSubjectAccessReviewVersion, "v1") == "v1",
		"matchConditionSubjectAccessReviewVersion", "only v1 is supported")
	faults.Add("failurePolicy", suggest.OneOf("failure policy", cmp.Or(c.FailurePolicy, "Deny"), "Deny", "NoOpinion"))
}

func (c Config) checkURL() error {
	target, err := url.Parse(c.URL)
	switch {
	case err != nil || target.Hostname() == "" || target.Scheme != "https" && target.Scheme != "http":
		return errors.New("must be a URL such as https://opa.example.com:8181/v0/data/dockgate/review")
	case target.User != nil:
		return errors.New("must not hold a user or password; use certFile and keyFile")
	case target.Scheme == "https":
		return nil
	case c.CAFile+c.CertFile+c.KeyFile != "":
		return errors.New("must be https for caFile, certFile and keyFile to have any effect")
	case c.Socket == "" && target.Hostname() != "localhost" && !net.ParseIP(target.Hostname()).IsLoopback():
		return errors.New("plain http is only for a loopback address or a socket; use https")
	}
	return nil
}

// transport follows no redirect and uses no proxy, so questions go to the URL and nowhere else.
func (c Config) transport(faults *authz.Faults) *http.Transport {
	secure := &tls.Config{MinVersion: tls.VersionTLS12}
	if c.CAFile != "" {
		pem, err := os.ReadFile(c.CAFile)
		secure.RootCAs = x509.NewCertPool()
		if err == nil && !secure.RootCAs.AppendCertsFromPEM(pem) {
			err = fmt.Errorf("%s holds no PEM certificate", c.CAFile)
		}
		faults.Add("caFile", err)
	}
	if (c.CertFile == "") != (c.KeyFile == "") {
		faults.Addf("certFile", "give both certFile and keyFile, or neither")
	} else if c.CertFile != "" {
		pair, err := tls.LoadX509KeyPair(c.CertFile, c.KeyFile)
		faults.Add("certFile", err)
		secure.Certificates = []tls.Certificate{pair}
	}
	dialer := &net.Dialer{Timeout: maxTimeout}
	return &http.Transport{
		TLSClientConfig: secure, TLSHandshakeTimeout: maxTimeout,
		MaxIdleConnsPerHost: maxIdle, IdleConnTimeout: idleTime, DisableCompression: true,
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			if c.Socket != "" {
				network = "unix"
				address = c.Socket
			}
			return dialer.DialContext(ctx, network, address)
		},
	}
}

// ttl is zero for answers that are not to be kept.
func ttl(cached *bool, given, standard time.Duration) time.Duration {
	if cached != nil && !*cached {
		return 0
	}
	return cmp.Or(given, standard)
}
