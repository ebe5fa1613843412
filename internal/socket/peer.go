package socket

import "errors"

// PeerUID is the user ID that the process at the other end of a unix socket had when it connected.
func (c *Conn) PeerUID() (uid uint32, err error) {
	closed := c.raw.Control(func(fd uintptr) { uid, err = peerUID(int(fd)) })
	return uid, errors.Join(closed, err)
}

// PeerPID is the process that made the other end of a unix socket, or 0 if it is not visible from here.
func (c *Conn) PeerPID() (pid int, err error) {
	closed := c.raw.Control(func(fd uintptr) { pid, err = peerPID(int(fd)) })
	return pid, errors.Join(closed, err)
}
