package engine

import (
	"reflect"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/network"
	"github.com/docker/docker/api/types/swarm"
)

// CPUPeriod is the microseconds that a CPU quota refers to if no period is given.
const CPUPeriod = 100_000

// ContainerCreate is the daemon's create request, with no nil parts to check for.
type ContainerCreate struct {
	container.Config
	HostConfig       container.HostConfig
	NetworkingConfig network.NetworkingConfig
}

// Credential stands in for a field that only the daemon may see: decoding forgets its value.
type Credential struct{}

// UnmarshalJSON drops the value.
func (*Credential) UnmarshalJSON([]byte) error { return nil }

// Login is the body of a registry login.
type Login struct {
	ServerAddress string `json:"serveraddress"`

	Username, Password, Auth, Email, IdentityToken, RegistryToken Credential `json:",omitzero"`
}

// SecretSpec is a secret without its data.
type SecretSpec struct {
	swarm.SecretSpec
	Data Credential `json:",omitzero"`
}

// SwarmSpec is a Swarm's settings without its certificate authority, which may hold a key.
type SwarmSpec struct {
	swarm.Spec
	CAConfig Credential `json:",omitzero"`
}

// SwarmInit is the request that makes a Swarm.
type SwarmInit struct {
	swarm.InitRequest
	Spec SwarmSpec
}

// SwarmJoin is a join request without its token.
type SwarmJoin struct {
	swarm.JoinRequest
	JoinToken Credential `json:",omitzero"`
}

// SwarmUnlock is an unlock request without its key.
type SwarmUnlock struct {
	UnlockKey Credential `json:",omitzero"`
}

// newerFields are fields of newer APIs, which the types lack and which ask nothing of the host.
// They are forwarded as they are.
var newerFields = map[reflect.Type]map[string]bool{
	body[container.HostConfig]():       keySet("Umask"),
	body[swarm.ResourceRequirements](): keySet("SwapBytes MemorySwappiness"),
}

// nullMeansEmpty holds the types for which SDKs send null in a list or map, meaning no settings.
var nullMeansEmpty = map[reflect.Type]bool{body[*network.EndpointSettings](): true}
