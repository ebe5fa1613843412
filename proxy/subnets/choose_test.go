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
	want := prefixes("10.9.0.64/26", "10.9.0.128/26", "10.9.0.192/26", "10.9.1.0/26", "10.9.1.64/26")
	if !slices.Equal(space.ours, want) {
		t.Errorf("got %v, want %v", space.ours, want)
	}
}
