package decompress

import (
	"bytes"
	"encoding/hex"
	"errors"
	"io"
	"testing"

	"dockgate/internal/budget"
)

func TestStreamsWithinTheWindowAreReadWithNoOtherProgram(t *testing.T) {
	t.Setenv("PATH", "")
	for name, c := range map[string]struct {
		stream string // "text", in hexadecimal
		want   error
	}{
		"plain":                {"74657874", nil},
		"gzip":                 {"1f8b08000000000002032b49ad280100c7a78b3b04000000", nil},
		"bzip2":                {"425a6839314159265359cb28d32d0000008180020004402000219819832c2ee48a70a1219651a65a", nil},
		"xz, 64 MiB":           {"fd377a585a000004e6d6b446020021011c00000010cf58cc010003746578740055cde833ff4a0c1700011c046f2c9cc11fb6f37d010000000004595a", nil},
		"xz, 96 MiB":           {"fd377a585a000004e6d6b446020021011d00000075a8e474010003746578740055cde833ff4a0c1700011c046f2c9cc11fb6f37d010000000004595a", ErrWindow},
		"zstd, 64 MiB":         {"28b52ffd008021000074657874", nil},
		"zstd, 512 MiB":        {"28b52ffd009821000074657874", ErrWindow},
		"zstd, one 1 GiB part": {"28b52ffda00000004021000074657874", ErrWindow},
	} {
		stream, err := hex.DecodeString(c.stream)
		if err != nil {
			t.Fatal(err)
		}
		var got []byte
		plain, err := Open(t.Context(), bytes.NewReader(stream))
		if err == nil {
			got, err = io.ReadAll(plain)
		}
		if !errors.Is(err, c.want) || err == nil && string(got) != "text" {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}

func TestAStreamHoldsItsWindowUntilItEnds(t *testing.T) {
	const mib = 1 << 20
	for name, c := range map[string]struct {
		stream string
		window int64
	}{
		"xz -9":          {"fd377a585a000004e6d6b446020021011c00000010cf58cc010003746578740055cde833ff4a0c1700011c046f2c9cc11fb6f37d010000000004595a", 64 * mib},
		"zstd --long=26": {"28b52ffd008021000074657874", 64 * mib},
		"zstd":           {"28b52ffd005821000074657874", 8 * mib},
	} {
		account := (&budget.Pool{Memory: 3 * c.window}).Account("alice")
		stream, _ := hex.DecodeString(c.stream)
		open := func() (io.ReadCloser, error) {
			ledger := &budget.Ledger{}
			ledger.Open(account)
			return Open(budget.NewContext(t.Context(), ledger), bytes.NewReader(stream))
		}
		first, err := open()
		if err != nil || account.Used(budget.Memory) < c.window {
			t.Fatalf("%s: %v, with %d bytes reserved", name, err, account.Used(budget.Memory))
		}
		if _, err := open(); !errors.As(err, new(*budget.Error)) {
			t.Errorf("%s: a second stream gave %v", name, err)
		}
		if text, err := io.ReadAll(first); string(text) != "text" || account.Used(budget.Memory) != 0 {
			t.Errorf("%s: got %q, %v, and %d bytes stay reserved", name, text, err, account.Used(budget.Memory))
		}
	}
}
