package control

import (
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// An item of two bytes takes a hundred once decoded, so a request's size alone
// does not bound its memory. These are counted before it is decoded.
const (
	maxRequestMessages = 2 * maxRequestItems
	maxRequestValues   = 1 << 20
	// maxTextBytes bounds a string, which an error may quote at several times its size.
	maxTextBytes = 64 << 10
	maxDepth     = 16
)

var errTooManyItems = fmt.Errorf("the request has too many items: send at most %d messages or records at a time", maxRequestItems)

// tally counts what decoding a request would allocate.
type tally struct{ messages, values int }

func (t *tally) check() error {
	if t.messages > maxRequestMessages || t.values > maxRequestValues {
		return errTooManyItems
	}
	return nil
}

// wire counts a message in protobuf's encoding. It leaves malformed data to the decoder.
func (t *tally) wire(data []byte, message protoreflect.MessageDescriptor, depth int) error {
	if t.messages++; depth > maxDepth {
		return errTooManyItems
	}
	for len(data) > 0 && t.check() == nil {
		number, kind, size := protowire.ConsumeField(data)
		if size < 0 {
			return nil
		}
		t.values++
		if field := message.Fields().ByNumber(number); field != nil && kind == protowire.BytesType {
			_, _, tag := protowire.ConsumeTag(data)
			body, _ := protowire.ConsumeBytes(data[tag:])
			if field.Message() != nil {
				if err := t.wire(body, field.Message(), depth+1); err != nil {
					return err
				}
			} else if field.Kind() != protoreflect.StringKind && field.Kind() != protoreflect.BytesKind {
				t.values += len(body) // packed numbers, of a byte or more
			}
		}
		data = data[size:]
	}
	return t.check()
}

// json counts the objects and the commas outside strings.
func (t *tally) json(data []byte) error {
	for i, quoted := 0, false; i < len(data); i++ {
		switch c := data[i]; {
		case c == '"':
			quoted = !quoted
		case c == '\\':
			i++
		case c == '{' && !quoted:
			t.messages++
		case c == ',' && !quoted:
			t.values++
		}
	}
	return t.check()
}

// checkTexts refuses a decoded message with a string above maxTextBytes.
func checkTexts(m protoreflect.Message) (err error) {
	m.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		check := func(v protoreflect.Value) {
			if field.Message() != nil {
				err = checkTexts(v.Message())
			} else if len(v.String()) > maxTextBytes {
				err = fmt.Errorf("%s is longer than %d bytes", field.JSONName(), maxTextBytes)
			}
		}
		switch {
		case field.IsMap(), field.Message() == nil && field.Kind() != protoreflect.StringKind:
		case field.IsList():
			for i := 0; i < value.List().Len() && err == nil; i++ {
				check(value.List().Get(i))
			}
		default:
			check(value)
		}
		return err == nil
	})
	return err
}
