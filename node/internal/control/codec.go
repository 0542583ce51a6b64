package control

import (
	"cmp"
	"fmt"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

// protoCodec is Connect's own, with bounds on what a request decodes into.
type protoCodec struct{}

func (protoCodec) Name() string { return "proto" }

func (c protoCodec) Marshal(v any) ([]byte, error) { return c.MarshalAppend(nil, v) }

// MarshalAppend lets Connect reuse its buffers.
func (protoCodec) MarshalAppend(buffer []byte, v any) ([]byte, error) {
	return proto.MarshalOptions{}.MarshalAppend(buffer, v.(proto.Message))
}

func (protoCodec) Unmarshal(data []byte, v any) error {
	m := v.(proto.Message)
	if err := new(tally).wire(data, m.ProtoReflect().Descriptor(), 0); err != nil {
		return err
	}
	return cmp.Or(proto.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(data, m), checkTexts(m.ProtoReflect()))
}

// jsonCodec has the same bounds, and differs from Connect's own in two ways that
// matter by hand: zero values are written out, and an unknown field is an error,
// so that a misspelt "payload" does not send an empty message.
type jsonCodec string

func (c jsonCodec) Name() string { return string(c) }

func (jsonCodec) Marshal(v any) ([]byte, error) {
	return protojson.MarshalOptions{EmitDefaultValues: true}.Marshal(v.(proto.Message))
}

func (jsonCodec) Unmarshal(data []byte, v any) error {
	m := v.(proto.Message)
	if err := new(tally).json(data); err != nil || len(data) == 0 {
		return err
	}
	if err := protojson.Unmarshal(data, m); err != nil {
		return fmt.Errorf("%.1000s", err.Error()) // it quotes the value, however long
	}
	return checkTexts(m.ProtoReflect())
}

// validText fits free text into a protobuf string, where one stray byte would
// fail the whole response.
func validText(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }
