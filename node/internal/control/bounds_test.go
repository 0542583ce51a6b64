package control

import (
	"bytes"
	"fmt"
	"runtime"
	"strings"
	"testing"

	"connectrpc.com/connect"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	foggarav1 "github.com/foggara/foggara/api/foggara/v1"
)

// floods returns, for each list under message, a request of about size bytes
// that holds nothing but its smallest item.
func floods(message protoreflect.MessageDescriptor, size int) (wire, json [][]byte) {
	for i := range message.Fields().Len() {
		field := message.Fields().Get(i)
		nest := func(body []byte) []byte {
			return protowire.AppendBytes(protowire.AppendTag(nil, field.Number(), protowire.BytesType), body)
		}
		form := `{%q:%s}`
		if field.IsList() {
			form = `{%q:[%s]}`
			item, flood := `""`, bytes.Repeat(nest(nil), size/2)
			if field.Message() != nil {
				item = "{}"
			} else if field.Enum() != nil {
				item, flood = "0", nest(make([]byte, size))
			}
			wire, json = append(wire, flood), append(json, fmt.Appendf(nil, form, field.JSONName(), strings.Repeat(item+",", size/3)+item))
		}
		if field.Message() != nil {
			innerWire, innerJSON := floods(field.Message(), size)
			for i := range innerWire {
				wire, json = append(wire, nest(innerWire[i])), append(json, fmt.Appendf(nil, form, field.JSONName(), innerJSON[i]))
			}
		}
	}
	return wire, json
}

func TestNoListOfAnyRequestIsDecodedWithoutBound(t *testing.T) {
	if testing.Short() {
		t.Skip("it decodes megabytes, on one goroutine")
	}
	lists := 0
	protoregistry.GlobalTypes.RangeMessages(func(kind protoreflect.MessageType) bool {
		name := string(kind.Descriptor().FullName())
		if !strings.HasPrefix(name, "foggara.v1.") || !strings.HasSuffix(name, "Request") {
			return true
		}
		wire, json := floods(kind.Descriptor(), 4<<20)
		lists += len(wire)
		for codec, requests := range map[connect.Codec][][]byte{protoCodec{}: wire, jsonCodec("json"): json} {
			for _, request := range requests {
				var before, after runtime.MemStats
				runtime.ReadMemStats(&before)
				err := codec.Unmarshal(request, kind.New().Interface())
				runtime.ReadMemStats(&after)
				require.ErrorIs(t, err, errTooManyItems, "%s as %s", name, codec.Name())
				require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(len(request)))
			}
		}
		return true
	})
	require.GreaterOrEqual(t, lists, 9)
}

func TestTheLargestRequestsPassAndLongTextsDoNot(t *testing.T) {
	if testing.Short() {
		t.Skip("it decodes megabytes, on one goroutine")
	}
	full := &foggarav1.BroadcastRequest{}
	for range maxRequestItems {
		full.Messages = append(full.Messages, &foggarav1.OutgoingMessage{Payload: []byte("x"), To: []string{`{,"\`, "b"}})
	}
	long := &foggarav1.BroadcastRequest{Messages: []*foggarav1.OutgoingMessage{{To: []string{strings.Repeat("x", maxTextBytes+1)}}}}
	for _, codec := range []connect.Codec{protoCodec{}, jsonCodec("json")} {
		decode := func(m proto.Message) error {
			data, err := codec.Marshal(m)
			require.NoError(t, err)
			return codec.Unmarshal(data, &foggarav1.BroadcastRequest{})
		}
		require.NoError(t, decode(full))
		require.ErrorContains(t, decode(long), "to is longer than")
	}
}

func FuzzDecode(f *testing.F) {
	f.Add([]byte("\x0a\x05\x1a\x01a\x1a\x00"))
	f.Fuzz(func(t *testing.T, data []byte) {
		plain, bounded := proto.Unmarshal(data, &foggarav1.BroadcastRequest{}), protoCodec{}.Unmarshal(data, &foggarav1.BroadcastRequest{})
		if len(data) <= maxTextBytes {
			require.Equal(t, plain == nil, bounded == nil)
		}
	})
}
