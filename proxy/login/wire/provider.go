package wire

// Provider is an OIDC provider at which people can get a token for the gateway.
type Provider struct {
	Issuer   string   `json:"issuer"`
	ClientID string   `json:"clientID"`
	Scopes   []string `json:"scopes,omitempty"`
}
