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

const actsAs = ", which gives all the rights of that user"

// socket reports whether source is a socket of the gateway's, and asks for it if it is another's.
func (s *collector) socket(source string) bool {
	if s.sockets == nil {
		return false
	}
	other, ok := s.sockets.Owner(path.Clean(source), s.holder != "")
	if other != "" {
		s.add(Need{Flag: "a socket that acts as " + strconv.Quote(other), Resource: "sockets", Name: other, remark: actsAs})
	}
	return ok
}

// socketAdvice stands in for the grant of the daemon's own socket, which no refusal offers.
func (s *collector) socketAdvice(source string) string {
	switch {
	case path.Base(source) != "docker.sock":
		return ""
	case s.inService:
		return "Give the service a certificate of its own (dockgate user add) and DOCKER_HOST, in the place of the Docker socket."
	case s.sockets != nil:
		return "Mount /var/run/docker.sock, or /.dockgate/docker.sock: the gateway puts a socket with your own rights in its place."
	}
	return "`dockgate serve` can mount a socket with the user's own rights in its place, which needs no grant, " +
		"if the daemon is on its host and DOCKGATE_WORKLOAD_DIR is not off."
}
