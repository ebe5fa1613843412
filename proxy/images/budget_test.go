package images

import (
	"bytes"
	"io"
	"net/http"
	"strings"
	"testing"

	"dockgate/engine"
	"dockgate/internal/budget"
)

func TestALoadIsChargedToItsUser(t *testing.T) {
	pool := &budget.Pool{Memory: 16 << 20}
	account := pool.Account("alice")
	load := func(entries ...entry) error {
		var ledger budget.Ledger
		ledger.Open(account)
		ctx := budget.NewContext(t.Context(), &ledger)
		return repack(ctx, io.Discard, bytes.NewReader(pack(t, entries...)), alice, func(*contents) error { return nil })
	}
	if err := load(layerEntry, configEntry, manifestEntry); err != nil {
		t.Errorf("an everyday archive: %v", err)
	}
	costly := `{"layers":[` + strings.Repeat("{},", 100_000) + `{}]}`
	for _, name := range []string{"blob", indexFile} {
		err := load(entry{name: name, text: costly}, layerEntry, configEntry, manifestEntry)
		if err == nil || engine.AsError(err).Status != http.StatusTooManyRequests {
			t.Errorf("a %s that is costly to decode: %v", name, err)
		}
	}
	if used := account.Used(budget.Memory); used != 0 {
		t.Errorf("%d bytes are still reserved", used)
	}
}
