// Package plugin speaks Docker's authorization plugin protocol. A [Chain] hosts existing plugins
// as the daemon would, and [Handler] answers a daemon as one.
package plugin

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net/http"
	"slices"
)

const (
	activate = "Plugin.Activate"
	authZReq = "AuthZPlugin.AuthZReq"
	authZRes = "AuthZPlugin.AuthZRes"

	mediaType = "application/vnd.docker.plugins.v1.2+json"
	subsystem = "authz"
)

// Message is what a plugin is asked about. The daemon's protocol fixes its keys.
type Message struct {
	User            string            `json:",omitempty"`
	UserAuthNMethod string            `json:",omitempty"`
	RequestMethod   string            `json:",omitempty"`
	RequestURI      string            `json:"RequestUri,omitempty"`
	RequestBody     []byte            `json:",omitempty"`
	RequestHeaders  map[string]string `json:",omitempty"`
	// RequestPeerCertificates holds the PEM text of each certificate, leaf first.
	RequestPeerCertificates [][]byte `json:",omitempty"`

	ResponseStatusCode int               `json:",omitempty"`
	ResponseBody       []byte            `json:",omitempty"`
	ResponseHeaders    map[string]string `json:",omitempty"`
}

// Verdict is a plugin's answer.
type Verdict struct {
	Allow bool
	Msg   string `json:",omitempty"`
	Err   string `json:",omitempty"`
}

type manifest struct{ Implements []string }

// Certificates decodes the chain that the caller presented.
func (m *Message) Certificates() (chain []*x509.Certificate, err error) {
	for _, text := range m.RequestPeerCertificates {
		block, _ := pem.Decode(text)
		if block == nil {
			return nil, errors.New("a peer certificate is not PEM")
		}
		certificate, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, err
		}
		chain = append(chain, certificate)
	}
	return chain, nil
}

var credentialHeaders = []string{"Authorization", "Proxy-Authorization", "Cookie", "X-Registry-Auth", "X-Registry-Config"}

// flatten keeps the first value of each header, which is the one that the daemon acts on.
func flatten(header http.Header) map[string]string {
	flat := make(map[string]string, len(header))
	for key, values := range header {
		if len(values) > 0 && !slices.Contains(credentialHeaders, key) {
			flat[key] = values[0]
		}
	}
	return flat
}
