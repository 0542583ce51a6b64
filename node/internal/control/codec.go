package control

import (
	"fmt"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

// jsonCodec differs from Connect's own in two ways that matter by hand: zero
// values are written out, and an unknown field is an error, so that a
// misspelt "payload" does not send an empty message.
type jsonCodec string

func (c jsonCodec) Name() string { return string(c) }

func (jsonCodec) Marshal(v any) ([]byte, error) {
	m, ok := v.(proto.Message)
	if !ok {
		return nil, fmt.Errorf("%T is not a protobuf message", v)
	}
	return protojson.MarshalOptions{EmitDefaultValues: true}.Marshal(m)
}

func (jsonCodec) Unmarshal(data []byte, v any) error {
	m, ok := v.(proto.Message)
	if !ok {
		return fmt.Errorf("%T is not a protobuf message", v)
	}
	if len(data) == 0 {
		return nil
	}
	return protojson.Unmarshal(data, m)
}

// validText fits free text into a protobuf string, where one stray byte would
// fail the whole response.
func validText(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }
