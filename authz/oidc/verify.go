package oidc

import (
	"context"
	"crypto"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	gooidc "github.com/coreos/go-oidc/v3/oidc"
	"github.com/go-jose/go-jose/v4"

	"dockgate/authz"
)

// clockSkew is how far ahead a provider's clock may be.
const clockSkew = time.Minute

// algorithms all have a public key. With "none" or a shared secret, anyone could write a token.
var algorithms = []jose.SignatureAlgorithm{
	jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512, jose.ES256, jose.ES384, jose.ES512, jose.EdDSA,
}

// Identity is what a token proves.
type Identity struct {
	authz.User
	// Issuer and Subject are set beside an error too, if it is the audience, age or a rule that refuses the token.
	Issuer, Subject string
	// SignedIn is when the user last proved who they are to the provider, as far as the token tells.
	SignedIn time.Time
	// Expires is the latest end of a certificate. It counts from the token's issue, so using a token
	// again gains no time.
	Expires time.Time
	// Nonce is the token's, if it has one.
	Nonce string
}

// Verifier checks ID tokens. It keeps the providers' keys from one policy to the next. The zero
// value is ready, and safe for concurrent use.
type Verifier struct {
	mu   sync.Mutex
	keys map[Location]*keySet
}

// Verify returns who a token's holder is. The error is for the holder to read, and is
// [ErrUnavailable] if the token may be good.
func (v *Verifier) Verify(ctx context.Context, issuers Issuers, token string) (Identity, error) {
	id, err := v.verify(ctx, issuers, token)
	if err != nil && !errors.Is(err, ErrUnavailable) {
		err = fmt.Errorf("the ID token is refused: %w", err)
	}
	return id, err
}

func (v *Verifier) verify(ctx context.Context, issuers Issuers, text string) (Identity, error) {
	signed, err := jose.ParseSignedCompact(text, algorithms)
	if other, ok := errors.AsType[*jose.ErrUnexpectedSignatureAlgorithm](err); ok {
		return Identity{}, fmt.Errorf("its algorithm is %.20q; have the provider sign with a public-key one, such as RS256", other.Got)
	}
	var unverified struct{ Iss string }
	if err != nil || json.Unmarshal(signed.UnsafePayloadWithoutVerification(), &unverified) != nil {
		return Identity{}, errors.New("it is not a signed JWT")
	}
	issuer := issuers.byURL(unverified.Iss)
	if issuer == nil {
		return Identity{}, fmt.Errorf("no AuthenticationConfiguration lists its issuer, %.200q", unverified.Iss)
	}
	key, err := v.keysOf(issuer, issuers).signer(ctx, signed)
	if err != nil {
		return Identity{}, err
	}
	// go-oidc takes only one audience, so identify checks them.
	config := &gooidc.Config{SupportedSigningAlgs: []string{signed.Signatures[0].Header.Algorithm}, SkipClientIDCheck: true}
	token, err := gooidc.NewVerifier(issuer.URL, &gooidc.StaticKeySet{PublicKeys: []crypto.PublicKey{key}}, config).Verify(ctx, text)
	if expired, ok := errors.AsType[*gooidc.TokenExpiredError](err); ok {
		return Identity{}, fmt.Errorf("it expired at %s; get a new one", expired.Expiry.UTC().Format(time.RFC3339))
	} else if err != nil {
		return Identity{}, err
	}
	return issuer.identify(token)
}

// keysOf also forgets the keys of providers that have left the policy.
func (v *Verifier) keysOf(issuer *Issuer, current Issuers) *keySet {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.keys == nil {
		v.keys = map[Location]*keySet{}
	}
	if v.keys[issuer.Location] == nil {
		maps.DeleteFunc(v.keys, func(l Location, _ *keySet) bool {
			return current.find(func(other *Issuer) bool { return other.Location == l }) == nil
		})
		v.keys[issuer.Location] = newKeySet(issuer.Location)
	}
	return v.keys[issuer.Location]
}

func (i *Issuer) identify(token *gooidc.IDToken) (Identity, error) {
	id := Identity{Issuer: i.URL, Subject: token.Subject, SignedIn: token.IssuedAt, Expires: token.IssuedAt.Add(i.ttl), Nonce: token.Nonce}
	if !slices.ContainsFunc(token.Audience, func(audience string) bool { return slices.Contains(i.audiences, audience) }) {
		return id, fmt.Errorf("its audience is %.100q; ask for a token for %q", token.Audience, i.audiences[0])
	}
	switch now := time.Now(); {
	case token.IssuedAt.IsZero():
		return id, errors.New(`it has no claim "iat"`)
	case token.IssuedAt.After(now.Add(clockSkew)):
		return id, errors.New("it is dated in the future; check the clocks of the gateway and the provider")
	case !id.Expires.After(now):
		return id, fmt.Errorf("it is older than the certificateTTL of %s; get a new one", i.ttl)
	}
	var c claims
	if err := token.Claims(&c); err != nil {
		return id, err
	}
	if seconds, _ := c["auth_time"].(float64); seconds > 0 && seconds < float64(id.SignedIn.Unix()) {
		id.SignedIn = time.Unix(int64(seconds), 0)
	}
	var err error
	id.User, err = i.user(c)
	return id, err
}
