package tamper

import (
	"bytes"
	"math"
	"math/rand/v2"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
)

// misstateLast changes one field in the last of a write's length-prefixed parts, which
// may follow the protocol's name. It returns nil unless that is a protobuf message.
func misstateLast(write []byte) []byte {
	for rest := write; ; {
		part, n := protowire.ConsumeBytes(rest)
		if n < 0 {
			return nil
		}
		if n < len(rest) {
			rest = rest[n:]
			continue
		}
		lie := misstate(part)
		if lie == nil {
			return nil
		}
		return protowire.AppendBytes(bytes.Clone(write[:len(write)-n]), lie)
	}
}

// misstate returns a well-formed message that differs in one field, at any
// depth, or nil if it was given no message. It needs no schema.
func misstate(message []byte) []byte {
	var fields [][]byte
	for len(message) > 0 {
		_, kind, n := protowire.ConsumeField(message)
		if n < 0 || kind == protowire.StartGroupType {
			return nil
		}
		fields, message = append(fields, message[:n]), message[n:]
	}
	if len(fields) == 0 {
		return nil
	}
	i := rand.IntN(len(fields))
	_, kind, n := protowire.ConsumeTag(fields[i])
	tag, value := bytes.Clone(fields[i][:n]), fields[i][n:]
	switch kind {
	case protowire.VarintType:
		truth, _ := protowire.ConsumeVarint(value)
		lies := slices.DeleteFunc([]uint64{0, truth - 1, truth + 1, truth / 2, truth * 2, math.MaxInt32, math.MaxUint64}, func(v uint64) bool { return v == truth })
		fields[i] = protowire.AppendVarint(tag, lies[rand.IntN(len(lies))])
	case protowire.BytesType:
		truth, _ := protowire.ConsumeBytes(value)
		lie := misstate(truth)
		if lie == nil {
			lie = changeByte(truth)
		}
		fields[i] = protowire.AppendBytes(tag, lie)
	default:
		fields[i] = append(tag, changeByte(value)...)
	}
	return slices.Concat(fields...)
}

func changeByte(truth []byte) []byte {
	if len(truth) == 0 {
		return []byte{1}
	}
	lie := bytes.Clone(truth)
	lie[rand.IntN(len(lie))] ^= 1
	return lie
}
