package subnets

import (
	"net/netip"
	"slices"
	"testing"
)

func prefixes(texts ...string) (list []netip.Prefix) {
	for _, text := range texts {
		list = append(list, netip.MustParsePrefix(text))
	}
	return list
}

func TestSubnetsAvoidWhatIsTakenAndLeaveTheHostWholeBlocks(t *testing.T) {
	hosts := prefixes("172.17.0.0/16", "172.18.5.0/24", "172.20.0.0/14", "192.168.1.7/32")
	space := addressSpace{pools: stockPools, taken: slices.Clone(hosts)}
	if first, _ := space.choose(); first != netip.MustParsePrefix("172.19.0.0/24") {
		t.Errorf("the first subnet is %v", first)
	}
	for range 600 {
		next, left := space.choose()
		if left == 0 || slices.ContainsFunc(space.taken, next.Overlaps) {
			t.Fatalf("got %v with %d left", next, left)
		}
		space.taken = append(space.taken, next)
		space.ours = append(space.ours, next)
	}
	if last := space.ours[len(space.ours)-1]; last != netip.MustParsePrefix("172.25.87.0/24") {
		t.Errorf("600 subnets end at %v, and so do not fill three blocks in order", last)
	}
}

func TestConfiguredPoolsAreSharedWithTheHost(t *testing.T) {
	space := addressSpace{pools: []pool{{netip.MustParsePrefix("10.9.0.0/23"), 26}}, taken: prefixes("10.9.0.0/26")}
	for {
		next, left := space.choose()
		if left == 0 {
			break
		}
		space.taken = append(space.taken, next)
		space.ours = append(space.ours, next)
	}
	want := prefixes("10.9.0.64/26", "10.9.0.128/26", "10.9.0.192/26", "10.9.1.0/26", "10.9.1.64/26", "10.9.1.128/26")
	if !slices.Equal(space.ours, want) {
		t.Errorf("got %v, want %v", space.ours, want)
	}
}

func TestABusyHostStillHasRoomAndAFreedSubnetWaitsItsTurn(t *testing.T) {
	old := prefixes("172.18.0.0/16", "172.19.0.0/16")
	space := addressSpace{pools: stockPools, ours: old, taken: append(prefixes("172.17.0.0/16", "172.20.0.0/14", "192.168.0.0/16"), old...)}
	space.taken = append(space.taken, prefixes("172.24.0.0/14", "172.28.0.0/15")...)
	if next, left := space.choose(); next != netip.MustParsePrefix("172.30.0.0/24") || left != 256 {
		t.Fatalf("with two free blocks, got %v and %d left", next, left)
	}
	space.ours = append(space.ours, netip.MustParsePrefix("172.30.1.0/24"))
	space.taken = append(space.taken, netip.MustParsePrefix("172.30.1.0/24"))
	space.last = netip.MustParseAddr("172.30.1.0")
	if next, _ := space.choose(); next != netip.MustParsePrefix("172.30.2.0/24") {
		t.Errorf("after the first subnet was given back, got %v", next)
	}
}
