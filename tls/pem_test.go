package tls

import (
	"os"
	"testing"
)

// FuzzFiles checks that no content passes for a file of no certificates or no lists.
func FuzzFiles(f *testing.F) {
	ca := newCA("root", nil)
	f.Add(encodeCertificates(ca.Leaf))
	f.Add(list(ca, ca))
	f.Add(asPEM(list(ca, ca)))
	path := save(f, nil)
	f.Fuzz(func(t *testing.T, data []byte) {
		check(os.WriteFile(path, data, publicFile))
		if certs, err := ReadCertificates(path); err == nil && len(certs) == 0 {
			t.Error("no certificate and no error")
		}
		if lists, err := readRevocations(path, chain(ca)); err == nil && len(lists) == 0 {
			t.Error("no list and no error")
		}
	})
}
