package login

import (
	"context"
	"errors"
	"io"

	"dockgate/proxy/login/wire"
)

// Source is where a login's later tokens come from. It is stored with the login.
type Source struct{}

// TokenOptions say how to get the first token.
type TokenOptions struct {
	File string
	Out  io.Writer // for what the person must do
}

var errNoProvider = errors.New("this gateway has no OIDC provider: ask for an invitation")

func firstToken(context.Context, wire.Info, TokenOptions) (string, Source, error) {
	return "", Source{}, errNoProvider
}

// freshToken never asks the person.
func (s *Source) freshToken(context.Context, wire.Info) (string, error) { return "", errNoProvider }
