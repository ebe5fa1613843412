package workload

import (
	"path/filepath"

	"dockgate/authz"
	"dockgate/internal/records"
	"dockgate/tls"
)

const recordSuffix = ".json"

// owner is whom a socket acts as. The claims only say who counts as the same user: the socket's
// rights come from verifying the certificate again, or from looking the name up.
type owner struct {
	tls.Claims
	Certificates []byte `json:"certificates,omitempty"` // DER, leaf first; never a key
	// First is the chain that made the container, once the socket has moved to a later one.
	// Revoking it still ends the socket, as whoever stole it could have made the container.
	First []byte `json:"first,omitempty"`
	// Revoked outlasts a revocation list, which drops a certificate that has expired.
	Revoked bool `json:"revoked,omitempty"`
}

func ownerOf(id *tls.Identity) owner {
	o := owner{Claims: tls.Claims{User: id.User, Groups: id.Groups, Namespace: id.Namespace}}
	for _, certificate := range id.Chain {
		o.Certificates = append(o.Certificates, certificate.Raw...)
	}
	return o
}

func (o owner) identity() *tls.Identity {
	return &tls.Identity{User: o.User, Groups: o.Groups, Namespace: o.Namespace}
}

// record is all that a restart needs to know of one socket.
type record struct {
	owner
	// Bounds leave the socket less than its owner has. OwnsSandbox says that the sandbox was opened for this container.
	authz.Bounds
	OwnsSandbox bool `json:"ownsSandbox,omitempty"`
	// Targets are the paths in the container that lead to the socket.
	Targets []string `json:"targets"`
	// Container is the ID of the container, once the daemon has made it.
	Container string `json:"container,omitempty"`
	// Unlinked are the targets that become symlinks at the container's first start.
	Unlinked []string `json:"unlinked,omitempty"`
}

func (w *Workloads) recordPath(id string) string { return filepath.Join(w.Records, id+recordSuffix) }

func (w *Workloads) readRecord(id string) (record, error) {
	return records.Read[record](w.recordPath(id))
}

func (w *Workloads) writeRecord(id string, r record) error { return records.Write(w.recordPath(id), r) }
