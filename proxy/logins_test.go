package proxy

import (
	"net/netip"
	"slices"
	"testing"
)

func TestSlowLoginsGiveWay(t *testing.T) {
	var limits loginLimits
	var ended []byte
	enter := func(host byte) (leave func()) {
		return limits.enter(netip.PrefixFrom(netip.AddrFrom4([4]byte{192, 0, 2, host}), 32), func() { ended = append(ended, host) })
	}
	const user, crowds = 100, loginsAtOnce / loginsAtOnceEach
	leaveOldest := enter(0)
	for i := 1; i < loginsAtOnce; i++ {
		enter(byte(i % crowds))
	}
	if enter(1) != nil || len(ended) > 0 {
		t.Fatalf("an address at its own limit got in, or ended the calls of %v", ended)
	}
	leave := enter(user)
	if leave == nil || !slices.Equal(ended, []byte{0}) {
		t.Fatalf("a user was refused, or ended the calls of %v", ended)
	}
	leaveOldest()
	for i := range loginsAtOnce {
		enter(byte(i % (2 * crowds)))
	}
	if slices.Contains(ended, user) || len(limits.calls) != loginsAtOnce {
		t.Errorf("%d calls are open, and those of %v have ended", len(limits.calls), ended)
	}
	if leave(); len(limits.calls) != loginsAtOnce-1 {
		t.Errorf("%d calls are open after the user's", len(limits.calls))
	}
}
