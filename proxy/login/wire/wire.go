// Package wire is what `dockgate login` and the gateway say to each other. Both sides import it, so
// it builds everywhere.
package wire

import (
	"crypto/sha256"
	"crypto/x509"
	"encoding/base32"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"
)

// Path is served before authentication. GET gives an [Info], POST takes a [Request] and gives a
// [Grant], and DELETE ends the login whose certificate the connection presents.
const Path = "/dockgate/login"

// MaxRequest bounds the body of a [Request], in bytes.
const MaxRequest = 64 << 10

// MaxCertificates bounds those of a [Grant].
const MaxCertificates = 64

// Protocol is the gateway's tls.LoginProtocol, for clients that cannot import that package.
const Protocol = "dockgate-login"

// Info is what anybody may know of a gateway.
type Info struct {
	// CA is the built-in CA, and ServerChain what Docker's clients are presented with. All certificates are in DER.
	CA          []byte     `json:"ca"`
	ServerChain [][]byte   `json:"serverChain"`
	Providers   []Provider `json:"providers,omitempty"`
}

// Request asks for certificates. With a CSR it starts a login, by an invitation or a token. Without,
// it renews the login whose certificate the connection presents.
type Request struct {
	CSR        []byte `json:"csr,omitempty"`
	Invitation string `json:"invitation,omitempty"` // the secret
	Token      string `json:"token,omitempty"`      // an OIDC ID token
	// Holder is the user whose login on this machine an invitation would replace. Another's is refused.
	Holder string `json:"holder,omitempty"`
	// Refreshable says that the client can get later tokens without the person.
	Refreshable bool `json:"refreshable,omitempty"`
}

// Grant is a login's certificates: one for each place where the user works, the usual one first.
type Grant struct {
	User         string        `json:"user"`
	Certificates []Certificate `json:"certificates"`
	Expires      time.Time     `json:"expires"`
	// RenewAfter is a length of time, as the two clocks may differ.
	RenewAfter time.Duration `json:"renewAfter"`
	// Undecided says that none of several places is the usual one, so the user must choose.
	Undecided bool `json:"undecided,omitempty"`
}

// Certificate is for one namespace, or with none for the whole host.
type Certificate struct {
	Namespace string `json:"namespace,omitempty"`
	DER       []byte `json:"der"`
}

// Fingerprint names a certificate's public key, so a renewal keeps it. It has 160 bits.
func Fingerprint(cert *x509.Certificate) string {
	sum := sha256.Sum256(cert.RawSubjectPublicKeyInfo)
	return strings.ToLower(base32.StdEncoding.EncodeToString(sum[:20]))
}

// PinPrefix starts the path of a URL that carries a fingerprint.
const PinPrefix = "/ca-"

var code = regexp.MustCompile(`^([a-z2-7]{32})-([a-z2-7]{26})$`)

// ParseCode splits the code of an invitation.
func ParseCode(text string) (fingerprint, secret string, err error) {
	parts := code.FindStringSubmatch(text)
	if parts == nil {
		return "", "", errors.New("that is not the code of an invitation, which has 59 characters: copy the whole line again")
	}
	return parts[1], parts[2], nil
}

var plainURL = regexp.MustCompile(`^[-a-zA-Z0-9_.:/]+$`)

// Command is the line that logs in to the gateway at address: with an invitation's secret, or
// without by OIDC. It means the same to sh, PowerShell and cmd.
func Command(address, fingerprint, secret string) string {
	url := "https://" + address
	if secret == "" {
		url += PinPrefix + fingerprint
	}
	if !plainURL.MatchString(url) { // an IPv6 address has brackets
		url = `"` + url + `"`
	}
	if secret == "" {
		return "dockgate login " + url
	}
	return fmt.Sprintf("dockgate login %s --invite %s-%s", url, fingerprint, secret)
}
