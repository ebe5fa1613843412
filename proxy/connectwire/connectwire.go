// Package connectwire is what "dockgate connect" and the gateway agree on. A client on any system
// can import it without the gateway.
//
// A container's create says that it comes through connect, and offers the bind sources that the
// client could mirror. The reply names those that the gateway took:
//
//	POST /containers/create
//	Dockgate-Machine: laptop-4f1c
//	Dockgate-Binds: %2Fhome%2Fa%2Fsrc=files%2Fhome%2Fa%2Fsrc
//
//	HTTP/1.1 201 Created
//	Dockgate-Mirrored: source=%2Fhome%2Fa%2Fsrc
//
// The create does not read the mirror. The files must be there by the container's start, or by a
// copy to or from it. They travel in one stream, which the gateway does not read:
//
//	POST /mirror
//	Dockgate-Machine: laptop-4f1c
//	Connection: Upgrade
//	Upgrade: tcp
package connectwire

import (
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"dockgate/internal/bindspec"
	"dockgate/proxy/portforward/wire"
)

const (
	// MachineHeader marks a request as connect's. Its value names the user's machine, and so the mirror.
	MachineHeader = "Dockgate-Machine"
	// BindsHeader holds the [Offers] of a create.
	BindsHeader = "Dockgate-Binds"
	// MirroredHeader is in the reply to a create. It lists the offered sources that are mounted from the mirror.
	MirroredHeader = "Dockgate-Mirrored"
	// MirrorPath is the route of the stream.
	MirrorPath = "/mirror"
)

var machineName = regexp.MustCompile(`^[a-z0-9][a-z0-9-]{0,63}$`)

// CheckMachine refuses what cannot be the value of [MachineHeader].
func CheckMachine(name string) error {
	if !machineName.MatchString(name) {
		return fmt.Errorf("%.80q is not a machine's name: it takes 1 to 64 lower-case letters, digits and hyphens", name)
	}
	return nil
}

// Offers maps bind sources, spelled exactly as in the create's body, to their subpaths in the
// mirror, or to [Socket]. The gateway takes a source that is left out for the host's.
type Offers map[string]string

// Socket is offered for a source that is a Docker socket on the user's machine, such as connect's own.
const Socket = "socket"

// filesDir holds the user's files. The rest of the mirror is the synchronization's own.
const filesDir = "files/"

// Encode returns the value of [BindsHeader].
func (o Offers) Encode() string {
	values := url.Values{}
	for source, subpath := range o {
		values.Set(source, subpath)
	}
	return values.Encode()
}

// ParseOffers reads the value of [BindsHeader].
func ParseOffers(header string) (Offers, error) {
	values, err := url.ParseQuery(header)
	if err != nil {
		return nil, err
	}
	offers := Offers{}
	for source := range values {
		subpath := values.Get(source)
		isSubpath := strings.HasPrefix(subpath, filesDir) && fs.ValidPath(subpath) && !strings.ContainsRune(subpath, 0)
		if !isSubpath && subpath != Socket {
			return nil, fmt.Errorf("%.200q is not a clean path below %q", subpath, filesDir)
		}
		offers[source] = subpath
	}
	return offers, nil
}

// EncodeMirrored returns the value of [MirroredHeader].
func EncodeMirrored(sources []string) string { return url.Values{"source": sources}.Encode() }

// Mirrored returns the sources that a create's reply says are mirrored, sorted. It returns only
// what was offered, so a server cannot name another path.
func (o Offers) Mirrored(reply http.Header) []string {
	values, _ := url.ParseQuery(reply.Get(MirroredHeader)) // what can be read still counts
	sources := slices.DeleteFunc(values["source"], func(source string) bool { return o[source] == "" || o[source] == Socket })
	slices.Sort(sources)
	return slices.Compact(sources)
}

// SplitBind reads an entry of HostConfig.Binds whose source is an absolute path on Linux, macOS or
// Windows, such as `C:\Users\a:/app:ro`. It reports false for any other, such as a volume's.
func SplitBind(text string) (source, target, mode string, ok bool) { return bindspec.Split(text) }

// OpenMirror turns a connection to the gateway into the stream to the machine's mirror, which is
// made if it is missing. A refusal is a [*wire.Refusal]. The caller sets any deadline, and closes
// the connection, after a failure too.
func OpenMirror(gateway wire.Conn, machine string) (wire.Conn, error) {
	header := wire.UpgradeHeader()
	header.Set(MachineHeader, machine)
	return wire.Upgrade(gateway, &url.URL{Path: MirrorPath}, header)
}
