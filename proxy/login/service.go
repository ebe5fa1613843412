// Package login turns an invitation or an OIDC token into short-lived certificates for a key on the
// user's machine, and renews them. [Service] is all that the gateway serves before authentication,
// and [Invitations] makes the invitations.
package login

import (
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/x509"
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"time"

	"dockgate/authz/oidc"
	"dockgate/authz/policy"
	"dockgate/engine"
	"dockgate/internal/keylock"
	"dockgate/internal/reload"
	"dockgate/proxy/authn"
	"dockgate/proxy/login/wire"
	"dockgate/tls"
)

const (
	// renewEvery is the longest that a change of team takes to reach a user's contexts.
	renewEvery = time.Hour
	sweepEvery = 10 * time.Minute
	// maxLogins bounds the records that one holder of tokens can cause. Each CI job has one.
	maxLogins = 2000
)

// What the audit log says that a call did. These are no rights: nobody is asked for them.
const (
	actionRead   engine.Right = "get logins"
	actionStart  engine.Right = "create logins"
	actionRenew  engine.Right = "update logins"
	actionLogout engine.Right = "delete logins"
)

// Keys of an audit event's annotations.
const (
	InvitedByKey = "dockgate/invited-by"
	ProofKey     = "dockgate/proof" // invitation, token or key
	// IssuerKey and SubjectKey are the claims iss and sub of a token whose signature is good.
	IssuerKey  = "dockgate/issuer"
	SubjectKey = "dockgate/subject"
)

// Service answers the calls on [wire.Path].
type Service struct {
	authn.Users
	Policy      *policy.Store
	Invitations Invitations
	// Life is how long a certificate lasts. For Grace after that, a person can still renew it.
	Life, Grace time.Duration

	turn   keylock.Table
	tokens oidc.Verifier
}

// Call is one request. The service fills in what it learns, for the audit log.
type Call struct {
	Method string
	Body   []byte
	// Chain is what the connection has presented, if anything.
	Chain []*x509.Certificate
	// Audit records the call before it has any effect. After an error it has none.
	Audit func() error

	Action          engine.Right
	Name, Namespace string
	// Caller is nil until the caller has proved who they are.
	Caller *tls.Identity
	Facts  map[string]string
}

// begin is for a call that has passed its checks.
func (c *Call) begin(r *tls.Record) error {
	if c.Caller != nil {
		return nil
	}
	c.Name = r.User
	c.Namespace = r.Namespace
	c.Caller = &tls.Identity{User: r.User, Groups: r.AsUser().Groups, Serial: r.Serial}
	return c.Audit()
}

// Serve returns the answer, which is sent as JSON.
func (s *Service) Serve(ctx context.Context, call *Call) (answer any, err error) {
	call.Facts = map[string]string{}
	switch call.Method {
	case http.MethodGet:
		call.Action = actionRead
		return s.info()
	case http.MethodPost:
		call.Action = actionStart
		return s.post(ctx, call)
	case http.MethodDelete:
		call.Action = actionLogout
		return struct{}{}, s.logout(ctx, call)
	}
	return nil, engine.Errorf(http.StatusBadRequest, "%s takes GET, POST or DELETE", wire.Path)
}

func (s *Service) ready() error {
	if err := s.PKI.CanLogIn(); err != nil {
		return engine.Errorf(http.StatusServiceUnavailable, "%v", err)
	}
	return nil
}

func (s *Service) info() (*wire.Info, error) {
	if err := s.ready(); err != nil {
		return nil, err
	}
	return &wire.Info{CA: s.PKI.BuiltIn().Raw, ServerChain: s.PKI.Chain(), Providers: providers(s.Policy.Latest())}, nil
}

func (s *Service) post(ctx context.Context, call *Call) (*wire.Grant, error) {
	var request wire.Request
	if json.Unmarshal(call.Body, &request) != nil {
		return nil, engine.Errorf(http.StatusBadRequest, "the body is not a login request")
	}
	if err := s.ready(); err != nil {
		return nil, err
	}
	if request.CSR == nil && request.Invitation == "" {
		call.Action = actionRenew
		return s.renew(ctx, call, request.Token)
	}
	key, err := provenKey(request.CSR)
	switch {
	case err != nil:
		return nil, err
	case (request.Invitation == "") == (request.Token == ""):
		return nil, engine.Errorf(http.StatusBadRequest, "give either an invitation or a token")
	case request.Token != "":
		return s.startByToken(ctx, call, request, key)
	}
	call.Facts[ProofKey] = "invitation"
	return s.redeem(ctx, call, request, key)
}

// provenKey returns the key that has signed a CSR. Nothing else in it counts.
func provenKey(der []byte) (crypto.PublicKey, error) {
	if csr, err := x509.ParseCertificateRequest(der); err == nil {
		if key, ok := csr.PublicKey.(*ecdsa.PublicKey); ok && key.Curve == elliptic.P256() && csr.CheckSignature() == nil {
			return key, nil
		}
	}
	return nil, engine.Errorf(http.StatusBadRequest, "the CSR must be in DER, and signed by its own P-256 key")
}

// locked runs change while nothing else changes the state folder. Calls queue here, where they can
// give up, and not in the system call.
func (s *Service) locked(ctx context.Context, change func() error) error {
	turn, err := s.turn.Acquire(ctx, "", keylock.Exclusive)
	if err != nil {
		return &engine.Error{Status: http.StatusTooManyRequests, Message: "too many logins at once; try again later", Cause: err}
	}
	defer turn.Release()
	return s.Invitations.CA.Locked(change)
}

// grant signs the login's certificates, and records it. The caller holds the lock.
func (s *Service) grant(ctx context.Context, call *Call, r *tls.Record, key crypto.PublicKey, life time.Duration) (*wire.Grant, error) {
	call.Name = r.User
	places, undecided, err := placesOf(ctx, s.Policy.Latest(), r)
	if err != nil {
		return nil, err
	}
	r.Login.Namespaces = places
	r.Namespace = places[0]
	call.Namespace = r.Namespace // an invitation may have named none
	if err := call.begin(r); err != nil {
		return nil, err
	}
	grace := s.Grace
	if r.Login.ByToken && !r.Login.Refreshable { // a job never comes back
		grace = 0
	}
	certs, err := s.Invitations.CA.IssueLogin(r, key, life, grace)
	if err != nil {
		return nil, err
	}
	grant := &wire.Grant{User: r.User, Expires: certs[0].NotAfter, RenewAfter: min(life/3, renewEvery), Undecided: undecided}
	for i, cert := range certs {
		grant.Certificates = append(grant.Certificates, wire.Certificate{Namespace: places[i], DER: cert.Raw})
	}
	return grant, nil
}

func loginOver(cause error) error {
	return &engine.Error{Status: http.StatusUnauthorized, Cause: cause,
		Message: "your login has ended or been revoked: log in again by OIDC, or ask an administrator for 'dockgate invite --again'"}
}

// holder returns the login's identity whose key the handshake has proved. Its certificate may have expired.
func (s *Service) holder(call *Call) (*tls.Identity, error) {
	id, err := s.PKI.Holder(call.Chain)
	if err != nil {
		return nil, loginOver(err)
	}
	call.Name = id.User
	call.Namespace = id.Namespace
	if !id.IsLogin {
		return nil, engine.Errorf(http.StatusBadRequest, "that certificate is not from a login: an administrator renews and revokes bundles")
	}
	return id, nil
}

// withLogin calls change, under the lock, with the record of a login that has not been revoked.
func (s *Service) withLogin(ctx context.Context, id *tls.Identity, change func(*tls.Record) error) error {
	return s.locked(ctx, func() error {
		record, err := s.Invitations.CA.LoginOf(id)
		if errors.Is(err, tls.ErrRevoked) || errors.Is(err, tls.ErrEnded) {
			return loginOver(err)
		} else if err != nil {
			return err
		}
		return change(&record)
	})
}

func (s *Service) renew(ctx context.Context, call *Call, token string) (grant *wire.Grant, err error) {
	call.Facts[ProofKey] = "key"
	id, err := s.holder(call)
	if err != nil {
		return nil, err
	}
	var vouched oidc.Identity
	life := s.Life
	if token != "" {
		if vouched, life, err = s.vouched(ctx, call, token); err != nil {
			return nil, err
		}
	}
	err = s.withLogin(ctx, id, func(r *tls.Record) (err error) {
		switch byToken := r.Login.ByToken; {
		case byToken != (token != "") || byToken && vouched.Name != r.User:
			return engine.Errorf(http.StatusUnauthorized, "a login is renewed with a token of the same user, and only if it began with one")
		case byToken:
			r.Groups = vouched.Groups
		case time.Now().After(r.Login.Ends):
			return loginOver(tls.ErrEnded)
		}
		grant, err = s.grant(ctx, call, r, id.Chain[0].PublicKey, life)
		return err
	})
	return grant, err
}

func (s *Service) logout(ctx context.Context, call *Call) error {
	id, err := s.holder(call)
	if err != nil {
		return err
	}
	err = s.withLogin(ctx, id, func(r *tls.Record) error {
		if err := call.begin(r); err != nil {
			return err
		}
		return s.Invitations.CA.Revoke(*r)
	})
	if errors.Is(err, tls.ErrEnded) && time.Now().Before(id.Expires) { // its record was lost, as in a restore
		return engine.Errorf(http.StatusConflict, "the gateway has no record of this login, so only 'dockgate user revoke' can end it")
	}
	reload.AwaitRefresh()
	return err
}

// KeepSwept deletes invitations and logins that are over, until ctx ends.
func (s *Service) KeepSwept(ctx context.Context) {
	ca := s.Invitations.CA
	for tick := time.Tick(min(s.Life, sweepEvery)); ; {
		err := s.locked(ctx, func() error { return errors.Join(s.Invitations.sweep(), ca.SweepLogins(time.Now())) })
		if err != nil && ctx.Err() == nil {
			slog.Warn("cannot delete old invitations and logins", "error", err)
		}
		select {
		case <-tick:
		case <-ctx.Done():
			return
		}
	}
}
