package connectwire

import "time"

// A client opens a sandbox, holds it for as long as its job runs, and ends it:
//
//	POST   /dockgate/sandboxes            a SandboxRequest; the answer is a Sandbox
//	GET    /dockgate/sandboxes/hold?name= stays open, and ends with a SandboxEnd
//	DELETE /dockgate/sandboxes?name=      answers when its objects are gone
const (
	SandboxesPath = "/dockgate/sandboxes"
	HoldPath      = SandboxesPath + "/hold"
)

// SandboxHeader names a sandbox that the caller has opened. From the request that has it on, the
// connection acts in that sandbox, and nothing that is sent on it later leads out again.
const SandboxHeader = "Dockgate-Sandbox"

// The time for which a client's job may run unless it chooses another, and the longest that it can choose.
const (
	DefaultTTL = 24 * time.Hour
	MaxTTL     = 7 * 24 * time.Hour
)

// WindUp is what a client adds to its job's time, to end the job and fetch its files.
const WindUp = time.Minute

// SandboxRequest asks for a sandbox in the place where the caller acts.
type SandboxRequest struct {
	// Role, if set, must allow each call too.
	Role string `json:"role,omitempty"`
	// Seconds is how long it lasts at most.
	Seconds int64 `json:"seconds"`
}

// Sandbox is one that was opened.
type Sandbox struct {
	Name string `json:"name"`
}

// SandboxEnd says why a sandbox has ended.
type SandboxEnd struct {
	Reason string `json:"reason"`
}
