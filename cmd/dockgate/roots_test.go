//go:build !windows

package main

import (
	"crypto/x509"
	"os"
	"os/exec"
	"testing"

	"golang.org/x/crypto/x509roots/fallback/bundle"
)

func TestPublicAuthoritiesAreTrustedOnASystemThatHasNone(t *testing.T) {
	if os.Getenv("SSL_CERT_FILE") != os.DevNull { // a process reads its system's certificates once
		bare := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		bare.Env = append(os.Environ(), "SSL_CERT_FILE="+os.DevNull, "SSL_CERT_DIR="+t.TempDir())
		if output, err := bare.CombinedOutput(); err != nil {
			t.Errorf("%v\n%s", err, output)
		}
		return
	}
	for root := range bundle.Roots() {
		certificate, err := x509.ParseCertificate(root.Certificate)
		if err != nil {
			t.Fatal(err)
		}
		if _, err := certificate.Verify(x509.VerifyOptions{}); err == nil {
			return
		}
	}
	t.Error("no public authority is trusted")
}
