package helper

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
)

func TestOnlyEstablishedConnectionsWithOutsidePeersCount(t *testing.T) {
	const established, timeWait, listening = "01", "06", "0A"
	for _, c := range []struct {
		peer, state string
		want        bool
	}{
		{"172.17.0.1", established, true},
		{"1.0.0.127", established, true},
		{"::ffff:172.17.0.1", established, true},
		{"fd00::1", established, true},
		{"127.0.0.11", established, false},
		{"::1", established, false},
		{"::ffff:127.0.0.1", established, false},
		{"172.17.0.1", timeWait, false},
		{"0.0.0.0", listening, false},
	} {
		var peer strings.Builder
		for word := range slices.Chunk(netip.MustParseAddr(c.peer).AsSlice(), 4) {
			fmt.Fprintf(&peer, "%08X", binary.NativeEndian.Uint32(word))
		}
		table := "  sl  local_address rem_address   st tx_queue\n   0: 020011AC:0050 " + peer.String() + ":D2F0 " + c.state + " 0:0\n"
		if got, err := tableHasConnections(strings.NewReader(table)); got != c.want || err != nil {
			t.Errorf("%s in state %s: got %v, %v", c.peer, c.state, got, err)
		}
	}
	if _, err := tableHasConnections(strings.NewReader("0: 020011AC:0050 nonsense:1 01")); err == nil {
		t.Error("a row that cannot be read gave an answer")
	}
}
