package host

import (
	"path"
	"strconv"
)

// Sockets knows the gateway's sockets for containers. A bind of one takes no host path, as it
// gives only the rights of the user whom it acts as.
type Sockets interface {
	// Owner reports whether the cleaned source of a bind stands for such a socket, and names its
	// user unless that is the caller. held says that the bind is an existing object's.
	Owner(source string, held bool) (other string, ok bool)
}

// socket reports whether source is a socket of the gateway's, and asks for it if it is another's.
func (s *survey) socket(source string) bool {
	if s.sockets == nil {
		return false
	}
	other, ok := s.sockets.Owner(path.Clean(source), s.holder != "")
	if other != "" {
		s.add(Need{Flag: "a socket that acts as " + strconv.Quote(other), Resource: "sockets", Name: other})
	}
	return ok
}

// socketAdvice steers an administrator away from granting the daemon's own socket.
func (s *survey) socketAdvice(source string) string {
	if s.sockets != nil || s.holder != "" || s.call.Route.Right != "create containers" || path.Base(source) != "docker.sock" {
		return ""
	}
	return ", which is root on the host. With DOCKGATE_WORKLOAD_DIR set, `dockgate serve` mounts a socket with the user's own rights in its place, and that needs no grant"
}
