package subnets

import (
	"encoding/binary"
	"iter"
	"net/netip"
	"slices"
)

const (
	// subnetBits gives a network 253 addresses for containers, unless the daemon's pools give fewer.
	subnetBits = 24
	// maxBlocks bounds the search through huge pools.
	maxBlocks = 1 << 13
)

// pool is a range that the daemon cuts into blocks of blockBits, one for each of its own networks.
type pool struct {
	base      netip.Prefix
	blockBits int
}

// stockPools are the daemon's own when none is configured, in its order.
var stockPools = []pool{
	{netip.MustParsePrefix("172.17.0.0/16"), 16},
	{netip.MustParsePrefix("172.18.0.0/15"), 16},
	{netip.MustParsePrefix("172.20.0.0/14"), 16},
	{netip.MustParsePrefix("172.24.0.0/13"), 16},
	{netip.MustParsePrefix("192.168.0.0/16"), 20},
}

// addressSpace is the IPv4 ranges of one daemon at one moment.
type addressSpace struct {
	pools []pool
	// taken holds every network's subnets, and the host's routes.
	taken []netip.Prefix
	// ours holds the subnets of namespaces' networks.
	ours []netip.Prefix
	// last is the start of the subnet that was chosen before, if any.
	last netip.Addr
}

// choose returns the next subnet, and about how many namespaces can still have, that one included.
//
// Subnets fill the blocks that namespaces already use before they open another, which must be wholly
// free. Of those two sorts of block, a quarter stay whole for the host's own networks. The first subnet
// after a.last goes first, so that one which was just given back does not pass to another owner at once.
func (a addressSpace) choose() (next netip.Prefix, left int) {
	offer := func(subnet netip.Prefix) {
		wrapped := next.IsValid() && !a.last.Less(next.Addr())
		if !next.IsValid() || wrapped && a.last.Less(subnet.Addr()) {
			next = subnet
		}
	}
	var whole []netip.Prefix
	opened := 0
	for block := range a.blocks() {
		bits := max(block.Bits(), subnetBits)
		inside := overlapping(a.taken, block)
		if len(inside) == 0 {
			whole = append(whole, block)
			continue
		}
		if !slices.ContainsFunc(a.ours, func(subnet netip.Prefix) bool { return subnet.Bits() >= bits && block.Overlaps(subnet) }) {
			continue
		}
		opened++
		for subnet := range split(block, bits) {
			if !slices.ContainsFunc(inside, subnet.Overlaps) {
				offer(subnet)
				left++
			}
		}
	}
	opensBlock := left == 0
	reserved := max((opened+len(whole))/4, 1)
	for _, block := range whole[:max(len(whole)-reserved, 0)] {
		bits := max(block.Bits(), subnetBits)
		if opensBlock {
			offer(netip.PrefixFrom(block.Addr(), bits))
		}
		left += 1 << (bits - block.Bits())
	}
	return next, left
}

func (a addressSpace) blocks() iter.Seq[netip.Prefix] {
	return func(yield func(netip.Prefix) bool) {
		count := 0
		for _, p := range a.pools {
			for block := range split(p.base, max(p.blockBits, p.base.Bits())) {
				count++
				if count > maxBlocks || !yield(block) {
					return
				}
			}
		}
	}
}

// split yields the parts of an IPv4 range that have a prefix of so many bits.
func split(whole netip.Prefix, bits int) iter.Seq[netip.Prefix] {
	return func(yield func(netip.Prefix) bool) {
		start := binary.BigEndian.Uint32(whole.Masked().Addr().AsSlice())
		for i := range uint64(1) << (bits - whole.Bits()) {
			var address [4]byte
			binary.BigEndian.PutUint32(address[:], start+uint32(i<<(32-bits)))
			if !yield(netip.PrefixFrom(netip.AddrFrom4(address), bits)) {
				return
			}
		}
	}
}

func overlapping(ranges []netip.Prefix, with netip.Prefix) (found []netip.Prefix) {
	for _, r := range ranges {
		if r.Overlaps(with) {
			found = append(found, r)
		}
	}
	return found
}
