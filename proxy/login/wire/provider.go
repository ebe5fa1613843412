package wire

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
