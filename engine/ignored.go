package engine

import (
	"reflect"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/network"
	"github.com/docker/docker/api/types/swarm"
)

// This file lists what clients send and no engine reads. It is left out of the forwarded request,
// and needs no grant. A key that is missing here is not let through: see [Request.Unknown].

// sdkOptions are options of an SDK itself, which end up in the query or at the top of the body of
// any call. dockerode sends its one object of options as both.
var sdkOptions = keySet(`_query _body abortSignal authconfig registryconfig Context id name containerId execId
	hijack openStdin stream stdin stdout stderr`)

// retiredParameters are query parameters that clients still send.
var retiredParameters = keySet(`detachKeys digests force fromImage m only_ids registry size trunc_cmd`)

// ignoredFields are, for each type of object in a body, the other keys that clients put in it.
var ignoredFields = map[reflect.Type]map[string]bool{
	body[ContainerCreate](): keySet(`PortSpecs PublishService SecurityOpts`),
	// A commit is decoded as a create, of which only the Config is used.
	body[container.Config](): keySet(`HostConfig NetworkingConfig PortSpecs DisableNetwork repository message`,
		body[container.HostConfig]()),
	body[container.HostConfig]():   keySet(`DiskQuota InitPath LxcConf`),
	body[container.UpdateConfig](): keySet(`DiskQuota`, body[container.HostConfig]()),
	body[container.ExecOptions]():  keySet(`Container`),
	// Several SDKs have one type for creating an exec and for starting it.
	body[container.ExecStartOptions](): keySet(`OutputCapacity InputStream OutputStream ErrorStream RawTerminal`,
		body[container.ExecOptions]()),
	body[network.ConnectOptions]():    keySet(`containerConfig Force`),
	body[network.DisconnectOptions](): keySet(`EndpointConfig`),
	body[network.IPAMConfig]():        keySet(`NetworkID`),
	body[swarm.ContainerSpec]():       keySet(`Duration`),
	body[SwarmInit]():                 keySet(`swarmSpec`),
	body[Login]():                     keySet(`registryAddress stackOrchestrator`),
}

// keySet holds the words of keys and the fields of the structs, folded.
func keySet(keys string, structs ...reflect.Type) map[string]bool {
	set := map[string]bool{}
	for key := range strings.FieldsSeq(keys) {
		set[fold(key)] = true
	}
	for _, t := range structs {
		for key := range fieldsOf(t) {
			set[fold(key)] = true
		}
	}
	return set
}

// ignoresField reports whether key, which the type parent lacks, is known to mean nothing there.
// At the top of the body, that includes copies of the query's parameters.
func (r *Route) ignoresField(parent reflect.Type, key string) bool {
	folded := fold(key)
	isKey := func(word string) bool { return strings.EqualFold(strings.TrimSuffix(word, listSuffix), key) }
	return ignoredFields[parent][folded] ||
		parent == r.Body && (sdkOptions[folded] || slices.ContainsFunc(strings.Fields(r.Query), isKey))
}

// ignoresParameter reports whether key, which is not one of the route's parameters, is known to
// mean nothing in its query. That includes copies of the body's fields.
func (r *Route) ignoresParameter(key string) bool {
	folded := fold(key)
	if r.Body != nil && r.Body.Kind() == reflect.Struct {
		if _, isField := fieldsOf(r.Body)[folded]; isField {
			return true
		}
	}
	return sdkOptions[folded] || retiredParameters[folded] || r.ignoresField(r.Body, key)
}
