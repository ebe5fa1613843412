//go:build !linux

package subnets

import (
	"errors"
	"net/netip"
)

// A helper runs only on Linux.
func readRoutes() ([]netip.Prefix, error) { return nil, errors.ErrUnsupported }
