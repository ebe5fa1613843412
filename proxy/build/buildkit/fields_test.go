package buildkit

import (
	"testing"

	control "github.com/moby/buildkit/api/services/control"
	bridge "github.com/moby/buildkit/frontend/gateway/pb"
	"github.com/moby/buildkit/solver/pb"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// requireKnown refuses only what the linked BuildKit does not know. So a field that comes with a
// newer one passes unchecked, until someone has read what the daemon does with it.
func TestEveryFieldOfARequestWasJudged(t *testing.T) {
	seen := map[protoreflect.FullName]bool{}
	var count func(protoreflect.MessageDescriptor) int
	count = func(message protoreflect.MessageDescriptor) (fields int) {
		if message == nil || seen[message.FullName()] {
			return 0
		}
		seen[message.FullName()] = true
		for i := range message.Fields().Len() {
			fields += 1 + count(message.Fields().Get(i).Message())
		}
		return fields
	}
	for _, c := range []struct {
		request proto.Message
		judged  int // with those of its parts, but for what an earlier row has
	}{
		{&pb.Op{}, 185}, {&control.SolveRequest{}, 53}, {&bridge.SolveRequest{}, 19},
		{&bridge.ResolveSourceMetaRequest{}, 15}, {&bridge.ResolveImageConfigRequest{}, 8},
	} {
		if got := count(c.request.ProtoReflect().Descriptor()); got != c.judged {
			t.Errorf("%s has %d fields, of which %d were judged", proto.MessageName(c.request), got, c.judged)
		}
	}
}
