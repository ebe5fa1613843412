package authn

import (
	"io/fs"
	"net"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"sync"

	"dockgate/internal/socket"
	"dockgate/tls"
)

// Local is the [Authenticator] of a unix socket whose caller is the Unix account at the other end.
type Local struct {
	Users  *Users
	leases sync.Map // of *Lease, by user name
}

// ListenLocal makes a socket that every account can open: what each may do is up to the policy.
func ListenLocal(path string) (net.Listener, error) { return listenUnix(path, 0o666) }

func listenUnix(path string, mode fs.FileMode) (net.Listener, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	return socket.Listen(path, mode)
}

// Identify implements [Authenticator] for a connection that is built on a [socket.Conn]. It refuses a user ID that has no account.
func (l *Local) Identify(conn net.Conn) (*tls.Identity, error) {
	uid, err := conn.(interface{ PeerUID() (uint32, error) }).PeerUID()
	if err != nil {
		return nil, err
	}
	account, err := user.LookupId(strconv.FormatUint(uint64(uid), 10))
	if err != nil {
		return nil, err
	}
	return l.leaseOf(tls.LocalPrefix + account.Username).Current()
}

// Valid implements [Authenticator].
func (l *Local) Valid(id *tls.Identity) bool { return l.leaseOf(id.User).Valid(id) }

func (l *Local) leaseOf(name string) *Lease {
	found, ok := l.leases.Load(name)
	if !ok {
		found, _ = l.leases.LoadOrStore(name, l.Users.lease(name))
	}
	return found.(*Lease)
}
