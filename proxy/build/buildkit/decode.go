package buildkit

import (
	"context"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"dockgate/internal/budget"
	"dockgate/proxy/build"
)

// What a decoded message takes, with the copies that checking and forwarding it make. Two bytes
// on the wire can stand for a whole struct.
const (
	copiesOfBytes = 3
	fieldCost     = 64
	messageCost   = 512
	// smallDecode is a cost that is only counted, and never waited for.
	smallDecode = 64 << 10
	// maxNesting is far more than BuildKit's messages have.
	maxNesting = 32
)

// decode unmarshals what a user sent, once the memory for the result is reserved. The caller calls
// release when it has done with the message, even after a failure.
func (m *meter) decode(ctx context.Context, data []byte, into proto.Message) (release func(), err error) {
	cost := copiesOfBytes*len(data) + structCost(data, into.ProtoReflect().Descriptor(), maxNesting)
	counted := cost
	var reserved budget.Reservation
	if cost > smallDecode {
		counted = len(data)
	}
	m.add(counted)
	if cost > smallDecode {
		reserved, err = budget.Reserve(ctx, budget.Memory, int64(cost), "the steps of a build")
	}
	release = func() {
		m.add(-counted)
		reserved.Release()
	}
	if err != nil {
		return release, err
	}
	if err := (proto.UnmarshalOptions{RecursionLimit: maxNesting}).Unmarshal(data, into); err != nil {
		return release, build.Invalid("failed to parse %s: %v", proto.MessageName(into), err)
	}
	return release, nil
}

// structCost adds up the fields of an encoded message, as far as it is well formed.
func structCost(data []byte, message protoreflect.MessageDescriptor, depth int) int {
	cost := messageCost
	for len(data) > 0 && depth >= 0 {
		number, kind, size := protowire.ConsumeField(data)
		if size < 0 {
			break
		}
		cost += fieldCost
		field := message.Fields().ByNumber(number)
		if field != nil && field.Message() != nil && kind == protowire.BytesType {
			_, _, tagSize := protowire.ConsumeTag(data)
			inner, _ := protowire.ConsumeBytes(data[tagSize:])
			cost += structCost(inner, field.Message(), depth-1)
		}
		data = data[size:]
	}
	return cost
}
