package login

import (
	"context"
	"crypto"
	"errors"
	"net/http"
	"slices"
	"time"

	"dockgate/authz/oidc"
	"dockgate/authz/policy"
	"dockgate/engine"
	"dockgate/proxy/login/wire"
	"dockgate/tls"
)

// providers says where people sign in. It names no issuer that is only for jobs.
func providers(snapshot *policy.Snapshot) []wire.Provider {
	issuer := snapshot.Issuers.ForPeople()
	if issuer == nil {
		return nil
	}
	return []wire.Provider{{
		Issuer:       issuer.URL,
		CA:           issuer.CertificateAuthority,
		ClientID:     issuer.Client.ID,
		ClientSecret: issuer.Client.Secret,
		Scopes:       issuer.Client.Scopes,
		RedirectURL:  issuer.Client.RedirectURL,
	}}
}

// fromProvider reports whether a user's or group's name has a provider's prefix.
func fromProvider(snapshot *policy.Snapshot, name string) bool {
	return snapshot.Issuers.Owner(name) != ""
}

// vouched checks a token. It returns whose it is, and how long a certificate may last by it.
func (s *Service) vouched(ctx context.Context, call *Call, token string) (id oidc.Identity, life time.Duration, err error) {
	call.Facts[ProofKey] = "token"
	id, err = s.tokens.Verify(ctx, s.Policy.Latest().Issuers, token)
	if errors.Is(err, oidc.ErrUnavailable) {
		return id, 0, engine.Errorf(http.StatusServiceUnavailable, "%v", err)
	}
	if id.Subject != "" {
		call.Facts[IssuerKey] = id.Issuer
		call.Facts[SubjectKey] = id.Subject
	}
	if err != nil {
		return id, 0, engine.Errorf(http.StatusUnauthorized, "%v", err)
	}
	call.Name = id.Name
	if err := s.Invitations.CA.CheckLogin(tls.Claims{User: id.Name, Groups: id.Groups}); err != nil {
		return id, 0, engine.Errorf(http.StatusForbidden, "the token's names cannot go into a certificate: %v", err)
	}
	if life = min(s.Life, time.Until(id.Expires)); life < time.Second {
		return id, 0, engine.Errorf(http.StatusUnauthorized, "the token is too old: get a new one")
	}
	return id, life, nil
}

func (s *Service) startByToken(ctx context.Context, call *Call, request wire.Request, key crypto.PublicKey) (grant *wire.Grant, err error) {
	id, life, err := s.vouched(ctx, call, request.Token)
	if err != nil {
		return nil, err
	}
	// A renewal needs no such check, as it proves the login's key.
	if wire.BindsToAnother(id.Nonce, key) {
		return nil, engine.Errorf(http.StatusUnauthorized, "the ID token is refused: it is from the sign-in of another machine, or for another gateway")
	}
	if err := s.checkUnshared(id.Name); err != nil {
		return nil, err
	}
	err = s.locked(ctx, func() error {
		cutoff, err := s.Invitations.CA.Cutoff(id.Name)
		if err != nil {
			return err
		}
		if !cutoff.IsZero() && id.SignedIn.Unix() <= cutoff.Unix() {
			return engine.Errorf(http.StatusUnauthorized, "%q has been revoked since that sign-in: %s", id.Name, wire.SignInAgain)
		}
		if count, err := s.Invitations.CA.CountRecords(func(user string) bool { return user == id.Name }); err != nil {
			return err
		} else if count >= maxLogins {
			return engine.Errorf(http.StatusForbidden, "User %q is at the limit of %d logins: try again once some have expired", id.Name, maxLogins)
		}
		record := tls.Record{
			Claims: tls.Claims{User: id.Name, Groups: id.Groups}, Serial: tls.NewSerial(), Issued: time.Now().UTC(),
			Login: &tls.Login{ByToken: true, Refreshable: request.Refreshable},
		}
		grant, err = s.grant(ctx, call, &record, key, life)
		return err
	})
	return grant, err
}

// checkUnshared refuses a name that somebody was given before its prefix became a provider's.
func (s *Service) checkUnshared(user string) error {
	records, err := s.Invitations.CA.RecordsOf(user)
	if slices.ContainsFunc(records, func(r tls.Record) bool {
		return r.Damage == nil && !r.Revoked && (r.Login == nil || !r.Login.ByToken)
	}) {
		return engine.Errorf(http.StatusForbidden, "forbidden: User %q has a certificate that is not from the provider: "+
			"an administrator can give the provider another prefix, or, if that is the same person, run 'dockgate user revoke'", user)
	}
	return err
}
