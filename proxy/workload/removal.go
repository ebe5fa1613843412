package workload

import (
	"errors"
	"io/fs"
	"os"
	"strings"
)

// SocketsOf lists the sockets that still act as a user, from the folder of the records.
func SocketsOf(records, user string) (ids []string, err error) {
	entries, err := os.ReadDir(records)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	stored := &Workloads{Records: records}
	for _, entry := range entries {
		id, isRecord := strings.CutSuffix(entry.Name(), recordSuffix)
		if r, unreadable := stored.readRecord(id); isRecord && unreadable == nil && r.User == user && !r.Revoked {
			ids = append(ids, id)
		}
	}
	return ids, err
}

// EndSockets ends a user's sockets for good, so that none comes to act as a later holder of the name.
// A gateway reads the mark whenever it checks a socket's user again.
func EndSockets(records, user string) error {
	ids, err := SocketsOf(records, user)
	stored := &Workloads{Records: records}
	for _, id := range ids {
		if r, gone := stored.readRecord(id); gone == nil {
			r.Revoked = true
			err = errors.Join(err, stored.writeRecord(id, r))
		}
	}
	return err
}

// ended reports whether [EndSockets] has marked the socket's record.
func (s *workload) ended() bool {
	stored, err := s.all.readRecord(s.id)
	return err == nil && stored.Revoked
}
