// Package integration tests dockgate from the outside: real clients, the real binary and a real engine.
// Package testbed describes the tools.
package integration

import (
	"testing"

	"dockgate/integration/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }
