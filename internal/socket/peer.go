package socket

import "errors"

// PeerUID is the user ID that the process at the other end of a unix socket had when it connected.
func (c *Conn) PeerUID() (uid uint32, err error) {
	closed := c.raw.Control(func(fd uintptr) { uid, err = peerUID(int(fd)) })
	return uid, errors.Join(closed, err)
}
