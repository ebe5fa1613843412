//go:build !windows

package main

import (
	"context"
	"net"
	"net/http"
	"time"

	"dockgate/engine"
	"dockgate/proxy"
	"dockgate/proxy/admin"
	adminwire "dockgate/proxy/admin/wire"
	"dockgate/proxy/authn"
	"dockgate/proxy/login"
	"dockgate/proxy/login/wire"
	"dockgate/tls"
)

func init() {
	endpoints = append(endpoints, func(s *settings, g *proxy.Gateway) []admin.Endpoint {
		invite := func(ctx context.Context, call *admin.Call) (any, error) { return s.invite(ctx, g, call) }
		return []admin.Endpoint{
			{Method: http.MethodPost, Path: wire.InvitationsPath, Right: engine.CreateInvitations, Serve: invite},
			{Method: http.MethodGet, Path: wire.InvitationsPath, Right: engine.ListInvitations, Serve: s.listInvitations},
			{Method: http.MethodDelete, Path: wire.InvitationsPath, Right: engine.DeleteInvitations, Serve: s.withdrawInvitation},
			{Method: http.MethodGet, Path: wire.CommandPath, Serve: s.loginCommand},
		}
	})
}

func (s *settings) invitations() login.Invitations {
	return login.Invitations{CA: s.authority(), PolicyDir: s.policyDir()}
}

// startLogins lets the gateway serve logins, and sweeps their records until ctx ends.
func (s *settings) startLogins(ctx context.Context, gateway *proxy.Gateway, pki *tls.Server) {
	gateway.Logins = &login.Service{
		Users: authn.Users{PKI: pki, Pins: s.pins}, Policy: gateway.Policy, Invitations: s.invitations(),
		Life: time.Duration(s.loginTTL), Grace: time.Duration(s.loginGrace),
	}
	go gateway.Logins.KeepSwept(ctx)
}

// checkLogins refuses to print a line that could not work. Its notes warn of one that works only here.
func (s *settings) checkLogins() (notes []string, err error) {
	if s.TLSClientCA == "" {
		if err := s.requireCA(); err != nil {
			return nil, err
		}
	}
	pki, err := s.openTLS()
	if err != nil {
		return nil, err
	}
	if err := pki.CanLogIn(); err != nil {
		return nil, engine.Errorf(http.StatusServiceUnavailable, "%v", err)
	}
	if host, _, _ := net.SplitHostPort(s.clientAddress()); host == "localhost" || net.ParseIP(host).IsLoopback() {
		notes = []string{"The line works only on the gateway's own machine. For others, set DOCKGATE_LISTEN and run 'dockgate init --host NAME'."}
	}
	return notes, nil
}

func (s *settings) invite(ctx context.Context, g *proxy.Gateway, call *admin.Call) (_ any, err error) {
	order := login.Order{
		Name: call.Name, Namespace: call.Namespace, HostWide: call.Query.Get("hostWide") == "true",
		Caller: call.Identity, Confined: call.Confined, Local: call.Local, Address: s.clientAddress(),
	}
	if !call.Local {
		order.Lookups = g.Lookups
	}
	if err := call.Decode(&order.Order); err != nil {
		return nil, err
	}
	notes, err := s.checkLogins()
	if err != nil {
		return nil, err
	}
	if order.Policy, err = call.Policy(); err != nil {
		return nil, err
	}
	invitation, outcome, err := s.invitations().Invite(ctx, order)
	if err != nil {
		return nil, err
	}
	call.Annotate(adminwire.ChangeKey, invitation.Summary())
	if outcome.Command != "" {
		outcome.Notes = append(outcome.Notes, notes...)
	}
	return outcome, nil
}

// inPlace reports whether a call is about the invitation. One for the whole host is about all.
func inPlace(call *admin.Call, i *login.Invitation) bool {
	if call.Query.Get("hostWide") == "true" {
		return i.HostWide
	}
	return call.Namespace == "" || i.Namespace == call.Namespace
}

func (s *settings) listInvitations(_ context.Context, call *admin.Call) (any, error) {
	pending := []wire.Pending{}
	for _, i := range s.invitations().List() {
		if inPlace(call, i) {
			pending = append(pending, wire.Pending{
				User: i.User, Namespace: i.Namespace, Role: i.Role, Groups: i.Groups, InvitedBy: i.By.User, Expires: i.Expires,
			})
		}
	}
	return pending, nil
}

func (s *settings) withdrawInvitation(_ context.Context, call *admin.Call) (any, error) {
	err := s.authority().Locked(func() error {
		count, err := s.invitations().WithdrawIf(func(i *login.Invitation) bool {
			return inPlace(call, i) && (i.User == call.Name || i.User == login.TeamName(call.Namespace, call.Name))
		})
		if count == 0 && err == nil {
			return engine.Errorf(http.StatusNotFound, "there is no open invitation for %q: see 'dockgate invite --list'. "+
				"If it has been used, 'dockgate user remove' ends the access", call.Name)
		}
		return err
	})
	return wire.Outcome{Notes: []string{"The invitation no longer works."}}, err
}

func (s *settings) loginCommand(_ context.Context, call *admin.Call) (any, error) {
	notes, err := s.checkLogins()
	if err != nil {
		return nil, err
	}
	snapshot, err := call.Policy()
	if err != nil {
		return nil, err
	}
	if len(snapshot.Issuers) == 0 {
		notes = append(notes, "The line works once the policy has an AuthenticationConfiguration.")
	}
	ca, err := s.authority().Certificate()
	if err != nil {
		return nil, err
	}
	return wire.Outcome{Command: wire.Command(s.clientAddress(), wire.Fingerprint(ca), ""), Notes: notes}, nil
}
