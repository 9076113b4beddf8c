// Package protobuf is the recipe for protobuf values. Generated messages have
// unexported state, which levee's default codec rejects, so they need their own codec:
//
//	levee.Config[string, *pb.User]{Codec: protobuf.Codec[*pb.User](), ...}
//
// For a message that is a field of your own struct:
//
//	Codec: levee.DefaultCodec[Event](levee.TypeCodec(protobuf.Codec[*timestamppb.Timestamp]())),
package protobuf

import (
	"google.golang.org/protobuf/proto"

	"github.com/levee-cache/levee"
)

// Codec stores messages of type M in the wire format. Its version is the message's
// name, so application versions with different fields share entries, as protobuf
// intends. If a loader starts to set a field that readers require, add a number to the
// version.
func Codec[M proto.Message]() levee.Codec[M] {
	var zero M
	messageType := zero.ProtoReflect().Type()
	return levee.CodecFunc(string(messageType.Descriptor().FullName()),
		func(message M) ([]byte, error) { return proto.Marshal(message) },
		func(data []byte) (M, error) {
			message := messageType.New().Interface().(M)
			return message, proto.Unmarshal(data, message)
		})
}
