package daemon

import (
	"context"
	"net/netip"
	"time"
)

// Resolver is the part of [net.Resolver] that a [Client] uses.
type Resolver interface {
	LookupNetIP(ctx context.Context, network, host string) ([]netip.Addr, error)
}

// A daemon behind a proxy needs no DNS, so the machine's may never answer. Any other daemon
// has to wait for the same answer.
const waitBehindProxy, waitForDNS = 100 * time.Millisecond, 3 * time.Second

// Addresses is where the daemon is likely to go for host: what the name resolves to here and now.
// It returns none for a name that cannot be resolved, as the daemon may still have a way.
func (c *Client) Addresses(ctx context.Context, host string) []netip.Addr {
	if c.Resolver == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, waitForDNS)
	defer cancel()
	slow := time.AfterFunc(waitBehindProxy, func() {
		if defaults, err := c.Defaults(ctx); err == nil && defaults.HTTPSProxy != "" {
			cancel()
		}
	})
	defer slow.Stop()
	addresses, _ := c.Resolver.LookupNetIP(ctx, "ip", host)
	return addresses
}
