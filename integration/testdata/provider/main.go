// Command provider serves the example OpenID provider of zitadel/oidc over TLS. The protocol, the
// pages and the tokens are all that module's. This file only supplies its users, clients and keys.
//
//	provider ADDRESS DIR
//
// DIR holds cert.pem and key.pem, and for each user a file NAME.json with their claims, which is
// read at each use. The password is "secret". SIGHUP replaces the signing key.
package main

import (
	"context"
	"encoding/json"
	"log"
	"log/slog"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/zitadel/oidc/v3/example/server/exampleop"
	"github.com/zitadel/oidc/v3/example/server/storage"
	"github.com/zitadel/oidc/v3/pkg/oidc"
	"github.com/zitadel/oidc/v3/pkg/op"
)

// lifetimes has the life of the ID tokens of each client.
var lifetimes = map[string]time.Duration{"dockgate": time.Hour, "other": time.Hour, "expired": -time.Minute}

func main() {
	address, dir := os.Args[1], os.Args[2]
	for id := range lifetimes {
		storage.RegisterClients(storage.NativeClient(id, "http://127.0.0.1/callback"))
	}
	s := &store{Storage: storage.NewStorage(users(dir)), users: users(dir)}
	s.keys.Store(s.Storage)
	rotate := make(chan os.Signal, 1)
	signal.Notify(rotate, syscall.SIGHUP)
	go func() {
		for range rotate {
			s.keys.Store(storage.NewStorage(s.users))
			slog.Info("replaced the signing key")
		}
	}()
	router := exampleop.SetupServer("https://"+address, s, nil, false)
	log.Fatal(http.ListenAndServeTLS(address, filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem"), router))
}

// users is the folder with their files.
type users string

func (u users) claims(name string) (claims map[string]any, err error) {
	text, err := os.ReadFile(filepath.Join(string(u), name+".json"))
	if err != nil {
		return nil, err
	}
	return claims, json.Unmarshal(text, &claims)
}

func (u users) GetUserByID(name string) *storage.User {
	if _, err := u.claims(name); err != nil {
		return nil
	}
	return &storage.User{ID: name, Username: name, Password: "secret"}
}

func (u users) GetUserByUsername(name string) *storage.User { return u.GetUserByID(name) }
func (u users) ExampleClientID() string                     { return storage.ServiceUserID }

type store struct {
	*storage.Storage
	users users
	keys  atomic.Pointer[storage.Storage] // only its key is used
}

func (s *store) SigningKey(ctx context.Context) (op.SigningKey, error) {
	return s.keys.Load().SigningKey(ctx)
}

func (s *store) KeySet(ctx context.Context) ([]op.Key, error) { return s.keys.Load().KeySet(ctx) }

// SetUserinfoFromRequest puts the user's claims in an ID token.
func (s *store) SetUserinfoFromRequest(_ context.Context, info *oidc.UserInfo, request op.IDTokenRequest, _ []string) error {
	claims, err := s.users.claims(request.GetSubject())
	info.Subject = request.GetSubject()
	info.Claims = claims
	return err
}

// CreateAccessAndRefreshTokens tells the example's storage the client of a device flow, which it
// would otherwise leave out of the refresh token.
func (s *store) CreateAccessAndRefreshTokens(ctx context.Context, request op.TokenRequest, old string) (string, string, time.Time, error) {
	if device, ok := request.(*op.DeviceAuthorizationState); ok {
		request = &storage.AuthRequest{ApplicationID: device.ClientID, UserID: device.Subject, Scopes: device.Scopes}
	}
	return s.Storage.CreateAccessAndRefreshTokens(ctx, request, old)
}

// TokenRequestByRefreshToken refuses the token of a user who is gone.
func (s *store) TokenRequestByRefreshToken(ctx context.Context, token string) (op.RefreshTokenRequest, error) {
	request, err := s.Storage.TokenRequestByRefreshToken(ctx, token)
	if err == nil {
		_, err = s.users.claims(request.GetSubject())
	}
	return request, err
}

func (s *store) GetClientByClientID(ctx context.Context, id string) (op.Client, error) {
	found, err := s.Storage.GetClientByClientID(ctx, id)
	if err != nil {
		return nil, err
	}
	return client{found}, nil
}

// client is the example's public client, which may use the device flow too.
type client struct{ op.Client }

func (c client) GrantTypes() []oidc.GrantType {
	return append(c.Client.GrantTypes(), oidc.GrantTypeDeviceCode)
}

func (c client) IDTokenLifetime() time.Duration { return lifetimes[c.GetID()] }
