package wire

import (
	"crypto"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"fmt"
	"strings"
)

const noncePrefix = "dockgate."

// NewNonce returns the nonce for a sign-in. The provider puts it into the ID token, which is then
// bound to the login's key. So a gateway that is given the token cannot log in with it at another.
func NewNonce(key crypto.PublicKey) string { return nonceStart(key) + rand.Text() }

func nonceStart(key crypto.PublicKey) string {
	der, _ := x509.MarshalPKIXPublicKey(key) // both sides take only P-256 keys
	sum := sha256.Sum256(der)
	return fmt.Sprintf("%s%x.", noncePrefix, sum[:16])
}

// BindsToAnother reports whether a token's nonce binds it to another key. A job's token is bound to
// none, and nor is one from the device flow of most providers.
func BindsToAnother(nonce string, key crypto.PublicKey) bool {
	return strings.HasPrefix(nonce, noncePrefix) && !strings.HasPrefix(nonce, nonceStart(key))
}

// SignInAgain ends the refusal of a token that stems from a sign-in before a revocation.
const SignInAgain = "sign in at the provider again"

// Provider is an OIDC provider at which people can get a token for the gateway.
type Provider struct {
	Issuer string `json:"issuer"`
	// CA is PEM text, to trust beside the system's CAs.
	CA           string   `json:"ca,omitempty"`
	ClientID     string   `json:"clientID"`
	ClientSecret string   `json:"clientSecret,omitempty"`
	Scopes       []string `json:"scopes,omitempty"`
	// RedirectURL is on the loopback. Without a port, any free one will do.
	RedirectURL string `json:"redirectURL"`
}
