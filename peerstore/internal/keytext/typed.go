package keytext

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"strings"

	"github.com/cosmos/btcutil/bech32"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/foggara/foggara/peerstore"
)

// CometBFT's schemes that cannot sign a binding. Their keys can be pinned.
const (
	Secp256k1Eth = "secp256k1eth"
	Sr25519      = "sr25519"
)

// Typed is a key that came with its type. A type with no built-in scheme gives
// its own name in lower case, like sr25519.
type Typed struct {
	Scheme  string
	Bytes   []byte
	Private bool
}

// Public returns t as a validator's key.
func (t Typed) Public() (peerstore.Key, error) {
	if t.Private {
		return peerstore.Key{}, errors.New("it is a private key")
	}
	return peerstore.NewKey(t.Scheme, t.Bytes)
}

// Known reports whether a scheme is registered or one of CometBFT's.
func Known(scheme string) bool {
	_, ok := peerstore.LookupScheme(scheme)
	return ok || scheme == Secp256k1Eth || scheme == Sr25519
}

// FromJSON reads a key in any of these forms:
//
//	{"type": "tendermint/PubKeyEd25519", "value": BASE64}      CometBFT
//	{"@type": "/cosmos.crypto.ed25519.PubKey", "key": BASE64}  the Cosmos SDK
//	{"@type": "/tm.PubKeyEd25519", "value": BASE64}            gno
//	{"ed25519": BASE64}                                        ABCI, perhaps inside Sum.value
//	{"type": "ed25519", "data": HEX}                           early Tendermint
//	"cosmosvalconspub1..."                                     bech32
func FromJSON(v any) (t Typed, err error) {
	if s, ok := v.(string); ok {
		return FromBech32(strings.TrimSpace(s))
	}
	if inner := Get(v, "sum.value", "sum"); inner != nil {
		v = inner
	}
	name, value := Text(v, "type", "@type", "typeurl"), Text(v, "value", "key")
	if object, _ := v.(map[string]any); len(object) == 1 && name == "" {
		for field := range object {
			name, value = field, Text(v, FieldName(field))
		}
	}
	if t.Scheme, t.Private = schemeOf(name); t.Scheme == "" {
		return t, errors.New("the key has no type such as tendermint/PubKeyEd25519")
	}
	if digits := Text(v, "data"); value == "" && digits != "" && Known(name) {
		t.Bytes, err = hex.DecodeString(digits)
		t.Private = t.Scheme == peerstore.Ed25519 && len(t.Bytes) == 64
	} else {
		t.Bytes, err = base64.StdEncoding.DecodeString(strings.TrimSpace(value))
	}
	if err != nil || len(t.Bytes) == 0 {
		return t, errors.New("the key's value is missing or not base64")
	}
	return t, nil
}

// schemeOf reads a type's name. The scheme follows the word PubKey or PrivKey, or comes just before it.
func schemeOf(name string) (scheme string, private bool) {
	name = FieldName(strings.TrimSpace(name[strings.LastIndex(name, "/")+1:]))
	if Known(name) {
		return name, false
	}
	before, after, private := strings.Cut(name, "privkey")
	if !private {
		var ok bool
		if before, after, ok = strings.Cut(name, "pubkey"); !ok {
			return "", false
		}
	}
	before = strings.TrimSuffix(before, ".")
	return cmp.Or(after, before[strings.LastIndex(before, ".")+1:]), private
}

// aminoPrefixes are a type's four bytes and the key's length.
var aminoPrefixes = map[string]string{
	"\x16\x24\xde\x64\x20": peerstore.Ed25519,
	"\xeb\x5a\xe9\x87\x21": peerstore.Secp256k1,
	"\x0d\xfb\x10\x05\x20": Sr25519,
}

// IsBech32 reports whether s starts as a public key in bech32 does.
func IsBech32(s string) bool {
	prefix, _, ok := strings.Cut(strings.ToLower(s), "pub1")
	return ok && (prefix == "g" || strings.HasSuffix(prefix, "cons") || prefix == "icp")
}

// FromBech32 reads a consensus key of the Cosmos SDK up to 0.39, or one of gno.
// An account's key has another prefix, and is refused.
func FromBech32(s string) (Typed, error) {
	if !IsBech32(s) {
		return Typed{}, errors.New("the key is not bech32 with a prefix that ends in valconspub")
	}
	const longest = 256
	_, words, err := bech32.Decode(s, longest)
	var data []byte
	if err == nil {
		data, err = bech32.ConvertBits(words, 5, 8, false)
	}
	if err != nil {
		return Typed{}, errors.New("the key's bech32 is damaged or cut short")
	}
	for prefix, scheme := range aminoPrefixes {
		if key, ok := bytes.CutPrefix(data, []byte(prefix)); ok {
			return Typed{Scheme: scheme, Bytes: key}, nil
		}
	}
	var typed anypb.Any
	var key wrapperspb.BytesValue
	if proto.Unmarshal(data, &typed) != nil || proto.Unmarshal(typed.Value, &key) != nil || len(key.Value) == 0 {
		return Typed{}, errors.New("the key's bech32 holds no Ed25519 or secp256k1 key")
	}
	scheme, private := schemeOf(typed.TypeUrl)
	return Typed{scheme, key.Value, private}, nil
}
