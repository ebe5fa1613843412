package engine

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"dockgate/internal/budget"
)

func replyTo(t *testing.T, account *budget.Account, body string) *http.Response {
	ledger := &budget.Ledger{}
	ledger.Open(account)
	request := new(http.Request).WithContext(budget.NewContext(t.Context(), ledger))
	return &http.Response{Request: request, Header: http.Header{}, Body: io.NopCloser(strings.NewReader(body))}
}

func TestAHeldReplyCountsAgainstItsUserUntilItIsClosed(t *testing.T) {
	account := (&budget.Pool{Memory: 12 << 20}).Account("alice")
	text := strings.Repeat("a", 3<<19)
	first := replyTo(t, account, text)
	defer first.Body.Close()
	err := Rewrite(first, func(out, in []byte) ([]byte, error) { return append(append(out, in...), 'b'), nil })
	if got, _ := Hold(first); err != nil || string(got) != text+"b" {
		t.Fatalf("got %d bytes, %v", len(got), err)
	}
	second := replyTo(t, account, text+text)
	defer second.Body.Close()
	if _, err := Hold(second); err == nil || AsError(err).Status != http.StatusTooManyRequests {
		t.Errorf("a reply beyond the user's share gave %v", err)
	}
	_ = first.Body.Close()
	if used := account.Used(budget.Memory); used != 0 {
		t.Errorf("%d bytes stay reserved", used)
	}
}

func TestALongLineOfAStreamCountsAgainstItsUser(t *testing.T) {
	reply := replyTo(t, (&budget.Pool{Memory: 1 << 20}).Account("alice"), "short\n"+strings.Repeat("a", 1<<20)+"\n")
	defer reply.Body.Close()
	RewriteLines(reply, func(line []byte) ([]byte, error) { return line, nil })
	if got, err := io.ReadAll(reply.Body); string(got) != "short\n" || err == nil || AsError(err).Status != http.StatusTooManyRequests {
		t.Errorf("got %.20q, %v", got, err)
	}
}
