package login

import (
	"context"
	"crypto"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"

	"dockgate/engine"
	"dockgate/proxy/login/wire"
)

// Options say how to log in.
type Options struct {
	// Code is that of an invitation. Without one, Token says how to get a token.
	Code  string
	Token TokenOptions
	// Background has a process keep the login renewed; see [Home.StartRenewer].
	Background bool
	// KeepContext leaves the current Docker context as it is.
	KeepContext bool
}

// ErrNotLoggedIn says that this machine has no login for a gateway.
var ErrNotLoggedIn = errors.New("not logged in: run the line from your invitation, or 'dockgate login URL'")

// Login checks the server, proves who the user is, and makes and selects the contexts. It takes the
// place of an earlier login at the gateway, once it has succeeded.
func (h Home) Login(ctx context.Context, gateway Gateway, options Options) (*Login, error) {
	l, err := h.login(ctx, gateway, options)
	if options.Token.File == "" && wantsNewSignIn(err) {
		options.Token.again = true
		return h.login(ctx, gateway, options)
	}
	return l, err
}

func (h Home) login(ctx context.Context, gateway Gateway, options Options) (l *Login, err error) {
	var request wire.Request
	if options.Code != "" {
		gateway.Fingerprint, request.Invitation, err = wire.ParseCode(options.Code)
		if err != nil {
			return nil, err
		}
	}
	codeHash := fmt.Sprintf("%x", sha256.Sum256([]byte(options.Code)))
	switch old, unknown := readLogin(h.file(gateway.Address, loginSuffix)); {
	case unknown != nil:
	case old.CodeHash == codeHash: // the gateway would take the line for a stolen one
		return h.Renew(ctx, gateway.Address)
	case gateway.Fingerprint == "":
		gateway = old.Gateway
	case gateway.Fingerprint == old.Fingerprint:
		request.Holder = old.User
	}
	current, err := h.config.CurrentContext() // a config.json that is damaged must not cost the invitation
	if err != nil {
		return nil, err
	}
	hello, err := gateway.greet(ctx)
	if err != nil {
		return nil, err
	}
	gateway.Fingerprint = hello.fingerprint
	if options.Code == "" && options.Token.File == "" {
		if err := h.checkOwnClient(gateway, hello.Info); err != nil {
			return nil, err
		}
	}
	l = &Login{Gateway: gateway, Previous: current, Background: options.Background}
	// The lock is not held while the person signs in, or the old login could not be renewed meanwhile.
	err = h.locked(ctx, gateway.Address, func(*Login) (err error) {
		l.Key, err = h.nextKey(l.Address)
		return err
	})
	if err != nil {
		return nil, err
	}
	key, err := parseKey(l.Key)
	if err != nil {
		return nil, err
	}
	if options.Code == "" {
		l.Source = new(Source)
		request.Token, *l.Source, err = firstToken(ctx, hello.Info, options.Token, wire.NewNonce(key.Public()))
		if err != nil {
			return nil, err
		}
		request.Refreshable = l.Source.RefreshToken != ""
	} else {
		l.CodeHash = codeHash
	}
	return l, h.locked(ctx, gateway.Address, func(old *Login) error {
		if old != nil {
			l.Contexts = old.Contexts
			if old.owns(current) || options.KeepContext {
				l.Previous = old.Previous
			}
		}
		grant, err := l.start(ctx, key, request)
		if err != nil {
			return err
		}
		if err := h.install(l, hello, grant, true); err != nil {
			return err
		}
		if !options.KeepContext && !l.Undecided && !l.owns(current) {
			if err := h.config.UseContext(l.Contexts[0].Name); err != nil {
				return err
			}
		}
		// The same person's old login is left to lapse, as revoking it would cut off their containers' sockets.
		if old != nil && old.User != l.User {
			_ = old.revoke(ctx) // failing that it lapses too, and its key is gone
		}
		return h.dropNextKey(l.Address)
	})
}

// start asks for the login's first certificates.
func (l *Login) start(ctx context.Context, key crypto.Signer, request wire.Request) (grant wire.Grant, err error) {
	request.CSR, err = x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{}, key)
	if err != nil {
		return grant, err
	}
	err = l.call(ctx, http.MethodPost, nil, request, &grant)
	if _, refused := errors.AsType[*engine.Error](err); err != nil && !refused {
		err = fmt.Errorf("%w; run the same line again on this machine", err)
	}
	return grant, err
}

// Logout revokes the login at a gateway, removes its key and contexts, and selects the earlier context.
// If the gateway cannot be told, nothing changes, unless force is set.
func (h Home) Logout(ctx context.Context, address string, force bool) (revoked bool, err error) {
	err = h.locked(ctx, address, func(l *Login) error {
		if l == nil {
			return ErrNotLoggedIn
		}
		err := l.revoke(ctx)
		revoked = err == nil
		if !revoked && !force {
			return fmt.Errorf("you are still logged in, as the login could not be revoked: %w\n"+
				"Try again, or add --force to delete this machine's key all the same", err)
		}
		return h.forget(l)
	})
	return revoked, err
}

func (l *Login) revoke(ctx context.Context) error {
	pair, err := l.keyPair()
	if err != nil {
		return err
	}
	err = l.call(ctx, http.MethodDelete, pair, nil, &struct{}{})
	if refusedWith(err, http.StatusUnauthorized) { // it is over already
		return nil
	}
	return err
}
