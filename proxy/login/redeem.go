package login

import (
	"bytes"
	"cmp"
	"context"
	"crypto"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"time"

	"dockgate/authz"
	"dockgate/authz/policy"
	"dockgate/authz/policy/edit"
	"dockgate/engine"
	"dockgate/proxy/login/wire"
	"dockgate/tls"
)

// retryTime is how long the key that has claimed an invitation can still fetch its certificates.
const retryTime = 24 * time.Hour

func badInvitation(why string) error {
	return engine.Errorf(http.StatusUnauthorized, "this invitation %s: ask for a new one", why)
}

// find returns the invitation, if the key may use it.
func (v Invitations) find(secret string, key []byte) (*Invitation, error) {
	i, err := v.folder().Get(hashOf(secret))
	switch {
	case i == nil && err == nil:
		return nil, badInvitation("is not known, and may have expired or been withdrawn")
	case err != nil:
		return nil, err
	case i.Key != nil && !bytes.Equal(i.Key, key):
		return i, engine.Errorf(http.StatusUnauthorized, "this invitation has been used: "+
			"if that was not you, have an administrator revoke %q at once", i.User)
	case time.Now().After(i.Expires):
		return i, badInvitation("has expired")
	}
	return i, nil
}

// redeem starts a login by an invitation. Each step is on disk before the next: the key's claim, the
// binding, the login. So one key wins a race, and that key can finish what a crash or a lost reply cut off.
func (s *Service) redeem(ctx context.Context, call *Call, request wire.Request, key crypto.PublicKey) (grant *wire.Grant, err error) {
	claimant, err := x509.MarshalPKIXPublicKey(key)
	if err != nil {
		return nil, err
	}
	if i, err := s.Invitations.find(request.Invitation, claimant); i == nil { // a guess never gets as far as the lock
		return nil, err
	}
	err = s.locked(ctx, func() error {
		i, err := s.Invitations.find(request.Invitation, claimant)
		if i != nil {
			call.Name = i.User
			call.Namespace = i.Namespace
			call.Facts[InvitedByKey] = i.By.User
		}
		if err != nil {
			return err
		}
		if request.Holder != "" && request.Holder != i.User { // as when its maker runs the line
			return conflict("this line is for %q, and this machine is logged in as %.200q: send it to that person, "+
				"or give up this machine's login with 'dockgate logout' first", i.User, request.Holder)
		}
		if i.Serial == "" {
			i.Serial = tls.NewSerial()
		}
		record, err := s.loginFor(ctx, call, i, claimant)
		if err != nil {
			return err
		}
		if grant, err = s.grant(ctx, call, &record, key, s.Life); err != nil {
			return err
		}
		i.Spent = true
		return s.Invitations.save(i)
	})
	return grant, err
}

// loginFor returns the login that the invitation has started, or else binds its role and returns a new one.
func (s *Service) loginFor(ctx context.Context, call *Call, i *Invitation, claimant []byte) (tls.Record, error) {
	ca := s.Invitations.CA
	record, err := ca.FindLogin(i.User, i.Serial)
	cutoff, unread := ca.Cutoff(i.User)
	switch {
	case unread != nil:
		return record, unread
	case !cutoff.Equal(i.Cutoff) || errors.Is(err, tls.ErrRevoked) || errors.Is(err, tls.ErrEnded) && i.Spent:
		return record, badInvitation("has been revoked")
	case !errors.Is(err, tls.ErrEnded):
		return record, err
	}
	snapshot := s.Policy.Latest()
	if err := s.checkInviter(ctx, snapshot, i); errors.Is(err, tls.ErrExpired) {
		return record, &engine.Error{Status: http.StatusForbidden, Cause: err,
			Message: "this invitation does not count while its maker's own certificate has expired: try again once they have renewed that, or ask for a new one"}
	} else if err != nil {
		return record, &engine.Error{Status: http.StatusForbidden, Cause: err,
			Message: "this invitation no longer counts, as whoever made it cannot give that access now: ask for a new one"}
	}
	record = tls.Record{Claims: i.Claims, Serial: i.Serial, Issued: time.Now().UTC(), Login: &tls.Login{InvitedBy: i.By.User}}
	if i.HostWide || i.Role == edit.NoRole && i.Namespace != "" && !snapshot.IsIn(i.AsUser(), i.Namespace) {
		record.Login.Fixed = []string{i.Namespace}
	}
	if i.Namespace != "" || i.HostWide {
		record.Login.Namespaces = []string{i.Namespace}
	}
	claim := func(files *policy.Snapshot) error { return s.claim(call, files, i, claimant, &record) }
	if i.Role == edit.NoRole {
		return record, claim(snapshot)
	}
	err = edit.AddUser(s.Invitations.PolicyDir, i.User, i.Role, i.Namespace, claim)
	if _, refused := errors.AsType[*engine.Error](err); err != nil && !refused {
		err = &engine.Error{Status: http.StatusServiceUnavailable, Cause: err,
			Message: "the gateway cannot write your role into its policy folder, and its log says why: the invitation is still good on this machine"}
	}
	return record, err
}

// claim gives the invitation to the key, if its name is still free.
func (s *Service) claim(call *Call, snapshot *policy.Snapshot, i *Invitation, claimant []byte, record *tls.Record) error {
	if i.Key == nil { // or the policy may name the user by this very invitation
		if err := s.Invitations.checkFree(snapshot, i); err != nil {
			return &engine.Error{Status: http.StatusConflict, Cause: err,
				Message: fmt.Sprintf("this invitation no longer counts, as the name %q or its namespace has come into use: ask for a new one", i.User)}
		}
	} else if records, err := s.Invitations.CA.RecordsOf(i.User); err != nil || len(records) > 0 && !i.Again {
		return errors.Join(badInvitation("no longer counts, as its name has come into use"), err)
	}
	if err := call.begin(record); err != nil {
		return err
	}
	if i.Key != nil {
		return nil
	}
	i.Key = claimant
	if last := time.Now().Add(retryTime).UTC(); i.Expires.Before(last) {
		i.Expires = last
	}
	return s.Invitations.save(i)
}

// checkInviter refuses an invitation that its maker could not make now.
func (s *Service) checkInviter(ctx context.Context, snapshot *policy.Snapshot, i *Invitation) error {
	if !i.By.Local {
		maker, err := s.inviterNow(i.By)
		if err == nil {
			err = s.CheckPlace(ctx, snapshot, maker)
		}
		if err != nil {
			return err
		}
		i.By.Groups = maker.Groups
		own, err := snapshot.NamespaceFor(authz.User{Name: maker.User, Groups: maker.Groups}, maker.Namespace)
		if err != nil || own != nil && (i.By.Administrator || own.Name != i.Namespace) {
			return cmp.Or(err, fmt.Errorf("%q now acts in another namespace", maker.User))
		}
	}
	if i.By.Administrator && !holdsEverything(ctx, i.By.checker(snapshot, "")) {
		return fmt.Errorf("%q is no longer an administrator", i.By.User)
	}
	if err := i.checkNamespace(snapshot); err != nil {
		return err
	}
	if err := i.By.checker(snapshot, i.Namespace).Ask(ctx, attributesOf(engine.CreateInvitations, i.By.Name)).Refusal(); err != nil {
		return err
	}
	return i.mayBind(ctx, snapshot)
}

// inviterNow finds who an invitation's maker is now, as for the owner of a container's socket.
func (s *Service) inviterNow(by Inviter) (*tls.Identity, error) {
	if revoked, err := s.Invitations.revoked(by); err != nil || revoked {
		return nil, cmp.Or(err, fmt.Errorf("the certificate of %q has been revoked", by.User))
	}
	chain, err := x509.ParseCertificates(by.Certificates)
	if err != nil {
		return nil, err
	}
	if len(chain) == 0 {
		return s.ByName(by.User)
	}
	maker, err := s.PKI.Resume(chain)
	if err != nil {
		return nil, err
	}
	records, err := s.Invitations.CA.RecordsOf(by.User)
	var latest time.Time
	for _, r := range records { // a provider may have changed their groups since
		if r.Login != nil && r.Login.ByToken && r.Expires.After(latest) {
			latest = r.Expires
			maker.Groups = r.AsUser().Groups
		}
	}
	return maker, err
}
