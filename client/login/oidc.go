package login

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"

	"dockgate/engine"
	"dockgate/proxy/login/wire"
)

// maxToken leaves room in a request for the rest of it.
const maxToken = wire.MaxRequest - 4<<10

// Source is where a login's later tokens come from. It is stored with the login.
type Source struct {
	// File is a job's token file, which its CI system may keep fresh, or "-" for standard input.
	File string `json:"file,omitempty"`
	// RefreshToken goes to Issuer only, whichever provider the gateway names later.
	RefreshToken string `json:"refreshToken,omitempty"`
	Issuer       string `json:"issuer,omitempty"`
	ClientID     string `json:"clientID,omitempty"`
}

// TokenOptions say how to get the first token.
type TokenOptions struct {
	File   string    // holds the token; "-" is standard input
	Device bool      // use the device flow even where there is a browser
	Out    io.Writer // for what the person must do

	again bool // the provider must not go by a session that it already has
}

var errNoProvider = errors.New("this gateway has no OIDC provider for people: ask for an invitation, or give a job's token with --token-file")

// checkOwnClient refuses to sign in for a gateway that names the client of another that this machine is
// logged in to. The tokens would count there too, and not all of them are bound to a key.
func (h Home) checkOwnClient(gateway Gateway, info wire.Info) error {
	logins, _ := h.List() // a damaged one must not stand in the way
	for _, other := range logins {
		if other.Source == nil || other.Address == gateway.Address || other.Fingerprint == gateway.Fingerprint {
			continue
		}
		for _, named := range info.Providers {
			if named.Issuer == other.Source.Issuer && named.ClientID == other.Source.ClientID {
				return fmt.Errorf("%s asks for tokens with which it could act as you at %s: its administrator must register a client "+
					"of its own at %s. If it takes that gateway's place, run 'dockgate logout %[2]s' first", gateway.Address, other.Address, named.Issuer)
			}
		}
	}
	return nil
}

// firstToken gets an ID token from a file, or by having the person sign in with the nonce.
func firstToken(ctx context.Context, info wire.Info, options TokenOptions, nonce string) (string, Source, error) {
	if options.File != "" {
		return tokenFromFile(options.File)
	}
	if len(info.Providers) == 0 {
		return "", Source{}, errNoProvider
	}
	p, err := discover(ctx, info.Providers[0])
	if err != nil {
		return "", Source{}, err
	}
	p.nonce = nonce
	parameters := []oauth2.AuthCodeOption{oidc.Nonce(nonce)}
	if options.again {
		parameters = append(parameters, oauth2.SetAuthURLParam("prompt", "login"), oauth2.SetAuthURLParam("max_age", "0"))
	}
	flow := p.byBrowser
	if options.Device || browserCommand() == nil && p.config.Endpoint.DeviceAuthURL != "" {
		flow = p.byDevice
	}
	tokens, err := flow(ctx, options.Out, parameters)
	if err != nil {
		return "", Source{}, err
	}
	if tokens.RefreshToken == "" {
		fmt.Fprintln(options.Out, "The provider gave no refresh token, so this login cannot renew itself.")
	}
	token, err := p.idToken(tokens)
	return token, Source{RefreshToken: tokens.RefreshToken, Issuer: p.Issuer, ClientID: p.ClientID}, err
}

// freshToken never asks the person. It may replace the refresh token even when it fails.
func (s *Source) freshToken(ctx context.Context, info wire.Info) (string, error) {
	switch {
	case s.File == "-":
		return "", errors.New("its token cannot be read again: log in with a new one")
	case s.File != "":
		token, _, err := tokenFromFile(s.File)
		return token, err
	case s.RefreshToken == "":
		return "", signInError{errors.New("this login has no refresh token")}
	case len(info.Providers) == 0 || info.Providers[0].Issuer != s.Issuer:
		return "", signInError{fmt.Errorf("people no longer sign in to this gateway at %s", s.Issuer)}
	}
	p, err := discover(ctx, info.Providers[0])
	if err != nil {
		return "", err
	}
	tokens, err := p.config.TokenSource(p.context(ctx), &oauth2.Token{RefreshToken: s.RefreshToken}).Token()
	if err != nil {
		return "", p.explain(err)
	}
	s.RefreshToken = tokens.RefreshToken
	return p.idToken(tokens)
}

// signInError says that asking again cannot help: the person must sign in anew.
type signInError struct{ error }

// NeedsSignIn reports whether a renewal has failed in a way that the person can mend at their provider.
func (l *Login) NeedsSignIn(err error) bool {
	_, refused := errors.AsType[signInError](err)
	return l.Source != nil && l.Source.File == "" && (refused || refusedWith(err, http.StatusUnauthorized))
}

// wantsNewSignIn reports whether the gateway has refused a token only because the provider went by an old session.
func wantsNewSignIn(err error) bool {
	refusal, ok := errors.AsType[*engine.Error](err)
	return ok && strings.HasSuffix(refusal.Message, wire.SignInAgain)
}

func tokenFromFile(path string) (token string, source Source, err error) {
	file := os.Stdin
	source.File = "-"
	if path != "-" {
		if file, err = os.Open(path); err != nil {
			return "", source, tokenFileError(path, err)
		}
		defer file.Close()
		// A pipe, as from "<(command)", cannot be read again.
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			if absolute, err := filepath.Abs(path); err == nil && !strings.HasPrefix(absolute, "/dev/") {
				source.File = absolute
			}
		}
	}
	text, err := io.ReadAll(io.LimitReader(file, maxToken+1))
	token = strings.TrimSpace(strings.TrimPrefix(string(text), "\ufeff"))
	switch {
	case err != nil:
		err = tokenFileError(path, err)
	case len(text) > maxToken:
		err = fmt.Errorf("%s holds more than an ID token, which has at most %d KiB", file.Name(), maxToken>>10)
	case token == "":
		err = fmt.Errorf("%s is empty: have the CI system give this job an ID token", file.Name())
	case strings.Count(token, ".") != 2 || strings.ContainsAny(token, " \n\"{"):
		// Whatever it is may be a secret, so it is neither shown nor sent.
		err = fmt.Errorf("%s does not hold an ID token: give the JWT alone, three parts joined by dots", file.Name())
	}
	return token, source, err
}

// tokenFileError keeps a token that was given in place of its file's name out of the job's log.
func tokenFileError(path string, err error) error {
	if strings.HasPrefix(path, "eyJ") {
		return errors.New("--token-file takes a file, not the token itself: pipe the token to --token-file -")
	}
	return fmt.Errorf("cannot read the token: %w", err)
}
