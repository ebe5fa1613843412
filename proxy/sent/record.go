// Package sent lets inspect give back what a container's create sent, where the gateway stored something else.
//
// The record is kept in the container's HostConfig.ContainerIDFile, which the daemon stores and never
// reads. Unlike a label, it is not inherited from an image, copied by a commit, or shown in lists and events.
package sent

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/go-connections/nat"

	"dockgate/engine"
)

// marker starts a ContainerIDFile that holds a record. JSON follows.
const marker = "dockgate:"

// Record is what one create sent. It is stored on daemons, so later versions must still read it.
type Record struct {
	// Namespace is the scope of the create. Callers in any other see the container as it is stored.
	Namespace string `json:"namespace,omitempty"`
	// Image is Config.Image.
	Image string `json:"image,omitempty"`
	// HostConfig holds the members that differ, apart from the mounts. Null leaves a member out if it is optional.
	HostConfig map[string]json.RawMessage `json:"hostConfig,omitempty"`
	Mounts     *Mounts                    `json:"mounts,omitempty"`
	// Links are those on a namespace's bridge, as "CONTAINER:ALIAS".
	Links []string `json:"links,omitempty"`
	// AddedEnv names the variables that the gateway set.
	AddedEnv []string `json:"addedEnv,omitempty"`
	// PrivatePorts are the bindings that the namespace has to itself, with the numbers that were asked for.
	PrivatePorts nat.PortMap `json:"privatePorts,omitempty"`
}

// Mounts is the part of a [Record] for HostConfig.Binds and HostConfig.Mounts.
type Mounts struct {
	HostConfig map[string]json.RawMessage `json:"hostConfig"`
	// Digest is of the stored mounts. A tool that copies the container with other mounts keeps the
	// record, which then no longer applies to them.
	Digest string `json:"digest"`
	// Sender, if set, is the only user who gets them back. They then hold a socket or a confined bind,
	// which another user who recreated the container would get with their own rights instead.
	Sender string `json:"sender,omitempty"`
	// Added are the targets of the mounts that the gateway added.
	Added []string `json:"added,omitempty"`
}

// The members of HostConfig that the gateway may change.
var (
	mountMembers = []string{"Binds", "Mounts"}
	otherMembers = []string{"VolumesFrom", "MaskedPaths", "PortBindings", "PublishAllPorts", "CgroupParent"}
	// rewordedMembers are those that the daemon also changes, so they are recorded only in some cases.
	rewordedMembers = []string{"NetworkMode", "Links", "LogConfig"}
)

// Keep completes r with the differences between the request that was sent and the one to be stored,
// and puts it in the latter. plain is the scope's mapping of stored names, which needs no record.
// sender is set as [Mounts.Sender] says.
func (r Record) Keep(sent, stored *engine.ContainerCreate, sender string, plain func(string) string) error {
	if other := Parse(sent.HostConfig.ContainerIDFile); other != nil && other.Namespace != "" && r.Namespace == "" {
		return nil // a host-wide tool recreates a namespace's container, which keeps its record
	}
	sentMembers, err := membersOf(&sent.HostConfig)
	if err != nil {
		return err
	}
	storedMembers, err := membersOf(&stored.HostConfig)
	if err != nil {
		return err
	}
	differs := func(key string) bool { return string(sentMembers[key]) != plain(string(storedMembers[key])) }

	compared := slices.Clone(otherMembers)
	if engine.MayBeID(string(sent.HostConfig.NetworkMode)) { // the daemon itself rewords other modes
		compared = append(compared, "NetworkMode")
	}
	if r.Links == nil && stored.HostConfig.NetworkMode.IsUserDefined() { // on its own bridge, the daemon rewords links
		compared = append(compared, "Links")
	}
	given := r.HostConfig // by the scope
	r.HostConfig = map[string]json.RawMessage{}
	maps.Copy(r.HostConfig, given)
	for _, key := range compared {
		if differs(key) {
			r.HostConfig[key] = sentMembers[key]
		}
	}
	if slices.ContainsFunc(mountMembers, differs) {
		r.Mounts = &Mounts{
			HostConfig: map[string]json.RawMessage{"Binds": sentMembers["Binds"], "Mounts": sentMembers["Mounts"]},
			Digest:     Digest(&stored.HostConfig),
			Sender:     sender,
			Added:      addedTargets(&sent.HostConfig, &stored.HostConfig),
		}
	}
	if sent.Image != plain(stored.Image) {
		r.Image = sent.Image
	}
	needed := len(r.HostConfig)+len(r.Image)+len(r.Links)+len(r.PrivatePorts) > 0 || r.Mounts != nil
	if !needed && !strings.HasPrefix(sent.HostConfig.ContainerIDFile, marker) { // which must not pass for a record
		return nil
	}
	r.HostConfig["ContainerIDFile"] = sentMembers["ContainerIDFile"]
	encoded, err := json.Marshal(r)
	stored.HostConfig.ContainerIDFile = marker + string(encoded)
	return err
}

func membersOf(config *container.HostConfig) (members map[string]json.RawMessage, err error) {
	encoded, err := json.Marshal(config)
	if err != nil {
		return nil, err
	}
	err = json.Unmarshal(encoded, &members)
	return members, err
}

// Digest stands for what a container mounts, where, and whether it can write there.
func Digest(config *container.HostConfig) string {
	hash := sha256.New()
	fmt.Fprintf(hash, "%q", config.Binds)
	for _, m := range config.Mounts {
		fmt.Fprintf(hash, "%q%q%t", m.Source, m.Target, m.ReadOnly)
	}
	return fmt.Sprintf("%.16x", hash.Sum(nil))
}

func addedTargets(sent, stored *container.HostConfig) (added []string) {
	given := map[string]bool{}
	for _, m := range engine.MountsOf(sent) {
		given[path.Clean(m.Target)] = true
	}
	for _, m := range engine.MountsOf(stored) {
		if target := path.Clean(m.Target); !given[target] {
			added = append(added, target)
		}
	}
	return added
}

// Parse reads the record in a ContainerIDFile. It returns nil if there is none.
func Parse(containerIDFile string) *Record {
	encoded, ok := strings.CutPrefix(containerIDFile, marker)
	var r Record
	if !ok || json.Unmarshal([]byte(encoded), &r) != nil {
		return nil
	}
	return &r
}

// mayHoldRecord is true for every inspect reply with a record, and false for nearly every other.
// The search starts at a rare letter, as it is several times slower from a quote.
func mayHoldRecord(description []byte) bool {
	return bytes.Contains(description, []byte(`File":"`+marker))
}
