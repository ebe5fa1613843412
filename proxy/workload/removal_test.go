package workload

import (
	"errors"
	"testing"

	"dockgate/proxy/authn"
	"dockgate/tls"
)

func TestAnEndedSocketStaysSoWhenItsRecordChanges(t *testing.T) {
	w := &Workloads{Records: t.TempDir(), Users: &authn.Users{}}
	s := &workload{all: w, id: "0123456789abcdef"}
	made := record{owner: owner{Claims: tls.Claims{User: "unix:dana"}}, Unlinked: []string{"/run/docker.sock"}}
	if err := errors.Join(w.writeRecord(s.id, made), s.become(made), EndSockets(w.Records, "unix:dana")); err != nil {
		t.Fatal(err)
	}
	if err := s.amend(func(r *record) { r.Unlinked = nil }); err != nil {
		t.Fatal(err)
	}
	if ids, err := SocketsOf(w.Records, "unix:dana"); ids != nil || err != nil {
		t.Errorf("the removed user has the sockets %v: %v", ids, err)
	}
}
