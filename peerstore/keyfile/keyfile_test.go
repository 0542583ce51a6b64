package keyfile_test

import (
	"bytes"
	"crypto/ed25519"
	"encoding/asn1"
	"encoding/base64"
	"encoding/hex"
	"encoding/pem"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/cosmos/btcutil/bech32"
	"github.com/decred/dcrd/dcrec/secp256k1/v4"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/mr-tron/base58"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/peerstore/keyfile"
)

var b64 = base64.StdEncoding.EncodeToString

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func generate(scheme string) *peerstore.PrivateKey { return must(peerstore.GenerateKey(scheme)) }

// pair is the 64-byte form of an ed25519 key, from the halves of two keys.
func pair(secret, public *peerstore.PrivateKey) []byte {
	return append(secret.Secret(), public.Key().Bytes()...)
}

func comet(public, private string) string {
	return fmt.Sprintf("{\n  \"address\": \"00\",\n  \"pub_key\": %s,\n  \"priv_key\": %s\n}\n", public, private)
}

func typed(name string, value []byte) string {
	return fmt.Sprintf(`{"type": %q, "value": %q}`, name, b64(value))
}

func solana(b []byte) string { return strings.ReplaceAll(fmt.Sprintf("%d", b), " ", ",") }

func libp2p(kind byte, key []byte) []byte {
	return append([]byte{8, kind, 0x12, byte(len(key))}, key...)
}

func block(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}

func bits(b []byte) asn1.BitString { return asn1.BitString{Bytes: b, BitLength: 8 * len(b)} }

func sec1(secret, public []byte) string {
	return block("EC PRIVATE KEY", must(asn1.Marshal(struct {
		Version int
		Secret  []byte
		Curve   asn1.ObjectIdentifier `asn1:"explicit,tag:0"`
		Public  asn1.BitString        `asn1:"explicit,tag:1"`
	}{1, secret, asn1.ObjectIdentifier{1, 3, 132, 0, 10}, bits(public)})))
}

// pkcs8v2 has the public key too, as Rust's ring writes it.
func pkcs8v2(secret, public *peerstore.PrivateKey) string {
	der := slices.Concat(must(hex.DecodeString("3051020101300506032b657004220420")), secret.Secret(), []byte{0x81, 33, 0}, public.Key().Bytes())
	return block("PRIVATE KEY", der)
}

func publicPEM(key *peerstore.PrivateKey) string {
	return block("PUBLIC KEY", append(must(hex.DecodeString("302a300506032b6570032100")), key.Key().Bytes()...))
}

type sample struct {
	name, file, scheme string
	key                *peerstore.PrivateKey
	publicOnly, binary bool
}

func samples() []sample {
	ed, secp := generate(peerstore.Ed25519), generate(peerstore.Secp256k1)
	bls, ml := generate(peerstore.BLS12381), generate(peerstore.MLDSA65)
	small := must(peerstore.NewPrivateKey(peerstore.Secp256k1, append([]byte{0}, secp.Secret()[1:]...)))
	raw := must(peerstore.NewPrivateKey(peerstore.Ed25519, append([]byte{0x80}, ed.Secret()[1:]...)))
	edPublic, edPrivate := typed("tendermint/PubKeyEd25519", ed.Key().Bytes()), typed("tendermint/PrivKeyEd25519", pair(ed, ed))
	edWire := must(crypto.MarshalPrivateKey(must(crypto.UnmarshalEd25519PrivateKey(pair(ed, ed)))))
	return []sample{
		{name: "priv_validator_key.json", file: comet(edPublic, edPrivate), key: ed},
		{name: "node_key.json", file: `{"priv_key":` + edPrivate + `}`, key: ed},
		{name: "CometBFT secp256k1", file: comet(typed("tendermint/PubKeySecp256k1", secp.Key().Bytes()), typed("tendermint/PrivKeySecp256k1", secp.Secret())), key: secp},
		{name: "CometBFT BLS", file: comet(typed("cometbft/PubKeyBls12_381", bls.Key().Bytes()), typed("cometbft/PrivKeyBls12_381", bls.Secret())), key: bls},
		{name: "CometBFT ML-DSA", file: typed("cometbft/PubKeyMlDsa65", ml.Key().Bytes()), key: ml, publicOnly: true},
		{name: "show-validator", file: edPublic, key: ed, publicOnly: true},
		{name: "Cosmos", file: `{"@type":"/cosmos.crypto.ed25519.PubKey","key":"` + b64(ed.Key().Bytes()) + `"}`, key: ed, publicOnly: true},
		{name: "gno", file: `{"pub_key":{"@type":"/tm.PubKeyEd25519","value":"` + b64(ed.Key().Bytes()) + `"},"priv_key":{"@type":"/tm.PrivKeyEd25519","value":"` + b64(pair(ed, ed)) + `"}}`, key: ed},
		{name: "gno node key", file: `{"priv_key":"` + b64(pair(ed, ed)) + `"}`, key: ed},
		{name: "gno bech32", file: `{"pub_key":"` + must(bech32.EncodeFromBase256("gpub", append([]byte("\n\x11/tm.PubKeyEd25519\x12\x22\n\x20"), ed.Key().Bytes()...))) + `"}`, key: ed, publicOnly: true},
		{name: "bech32", file: must(bech32.EncodeFromBase256("xvalconspub", append([]byte("\x16\x24\xde\x64\x20"), ed.Key().Bytes()...))), key: ed, publicOnly: true},
		{name: "kubo", file: `{"Identity":{"PrivKey":"` + b64(edWire) + `"},"Bootstrap":[]}`, key: ed},
		{name: "EIP-2335", file: fmt.Sprintf(`{"crypto":{"kdf":{}},"pubkey":"%x","version":4}`, bls.Key().Bytes()), key: bls, publicOnly: true},
		{name: "Besu", file: fmt.Sprintf("0x%x", must(secp256k1.ParsePubKey(secp.Key().Bytes())).SerializeUncompressed()[1:]), key: secp, publicOnly: true},
		{name: "raw", file: string(raw.Secret()), scheme: "ed25519", key: raw, binary: true},
		{name: "Solana", file: solana(pair(ed, ed)), key: ed},
		{name: "Solana base58", file: base58.Encode(pair(ed, ed)), key: ed},
		{name: "PKCS#8 v2", file: pkcs8v2(ed, ed), key: ed},
		{name: "both PEM halves", file: publicPEM(ed) + pkcs8v2(ed, ed), key: ed},
		{name: "SEC1 without its leading zero", file: sec1(small.Secret()[1:], small.Key().Bytes()), key: small},
		{name: "own PEM", file: string(must(keyfile.Marshal(bls))), key: bls},
		{name: "libp2p", file: string(edWire), key: ed, binary: true},
		{name: "libp2p base64", file: b64(edWire), key: ed},
		{name: "libp2p hex", file: hex.EncodeToString(edWire), key: ed},
		{name: "libp2p, old", file: string(libp2p(1, append(pair(ed, ed), ed.Key().Bytes()...))), key: ed, binary: true},
		{name: "libp2p secp256k1", file: string(libp2p(2, secp.Secret())), key: secp, binary: true},
		{name: "libp2p public", file: b64(libp2p(1, ed.Key().Bytes())), key: ed, publicOnly: true},
		{name: "hex pair", file: hex.EncodeToString(pair(ed, ed)), key: ed},
		{name: "wrapped hex", file: fmt.Sprintf("# validator\n%x\n%x\n", ed.Secret()[:30], ed.Secret()[30:]), scheme: "ed25519", key: ed},
		{name: "0x hex", file: fmt.Sprintf("0x%X", secp.Secret()), scheme: "SECP256K1", key: secp},
		{name: "BLS hex", file: hex.EncodeToString(bls.Secret()), scheme: "bls12381", key: bls},
		{name: "ML-DSA seed", file: hex.EncodeToString(ml.Secret()), scheme: "mldsa65", key: ml},
		{name: "public hex", file: hex.EncodeToString(secp.Key().Bytes()), key: secp, publicOnly: true},
		{name: "scheme:hex", file: ed.Key().String(), key: ed, publicOnly: true},
	}
}

func TestEveryFormatGivesItsKeyHoweverItWasSaved(t *testing.T) {
	for _, s := range samples() {
		t.Run(s.name, func(t *testing.T) {
			files := []string{s.file}
			if !s.binary {
				utf16 := "\xff\xfe" + strings.Join(strings.Split(s.file, ""), "\x00") + "\x00"
				files = append(files, "\ufeff"+strings.ReplaceAll(s.file+"\n", "\n", "\r\n"), strings.ReplaceAll("\n"+s.file+"\n", "\n", " \n  "), utf16)
			}
			for _, data := range files {
				file, err := keyfile.Parse([]byte(data), s.scheme)
				require.NoError(t, err)
				require.Equal(t, s.key.Key(), file.Key)
				require.Equal(t, s.publicOnly, file.Private == nil)
				if !s.publicOnly {
					require.Equal(t, s.key.Secret(), file.Private.Secret())
				}
			}
		})
	}
}

// requireNoSecret looks for any 12 characters of the secret in any spelling.
func requireNoSecret(t *testing.T, err error, key *peerstore.PrivateKey) {
	secret := key.Secret()
	for _, spelling := range []string{hex.EncodeToString(secret), b64(secret), solana(secret), fmt.Sprintf("%d", secret)} {
		for i := range len(spelling) - 12 {
			require.False(t, strings.Contains(err.Error(), spelling[i:i+12]), "%v", err)
		}
	}
}

func TestBadFilesAreRefusedWithTheirCause(t *testing.T) {
	ed, ed2 := generate(peerstore.Ed25519), generate(peerstore.Ed25519)
	secp, secp2 := generate(peerstore.Secp256k1), generate(peerstore.Secp256k1)
	edPrivate := typed("tendermint/PrivKeyEd25519", pair(ed, ed))
	seed := hex.EncodeToString(ed.Secret())
	own := string(must(keyfile.Marshal(generate(peerstore.BLS12381))))
	for _, c := range []struct {
		file, scheme string
		is           error
		says         string
	}{
		{file: comet(typed("tendermint/PubKeyEd25519", ed2.Key().Bytes()), edPrivate), is: keyfile.ErrMismatch},
		{file: comet(typed("tendermint/PubKeySecp256k1", secp.Key().Bytes()), edPrivate), is: keyfile.ErrMismatch},
		{file: `{"priv_key":` + typed("tendermint/PrivKeyEd25519", pair(ed, ed2)) + `}`, is: keyfile.ErrMismatch},
		{file: solana(pair(ed, ed2)), is: keyfile.ErrMismatch},
		{file: hex.EncodeToString(pair(ed, ed2)), is: keyfile.ErrMismatch},
		{file: string(libp2p(1, pair(ed, ed2))), is: keyfile.ErrMismatch},
		{file: pkcs8v2(ed, ed2), is: keyfile.ErrMismatch},
		{file: pkcs8v2(ed, ed) + publicPEM(ed2), is: keyfile.ErrMismatch},
		{file: sec1(secp.Secret(), secp2.Key().Bytes()), is: keyfile.ErrMismatch},
		{file: "\x80" + string(ed.Secret()[1:]), is: keyfile.ErrNeedScheme},
		{file: string(libp2p(1, pair(ed, ed))[:32]), scheme: "ed25519", is: keyfile.ErrFormat},
		{file: `{"Identity":{"PeerID":"x"}}`, is: keyfile.ErrFormat, says: "ipfs config show"},
		{file: comet(typed("tendermint/PubKeySecp256k1eth", secp2.Key().Bytes()), typed("tendermint/PrivKeySecp256k1eth", secp.Secret())), is: keyfile.ErrMismatch},
		{file: seed, is: keyfile.ErrNeedScheme, says: "name the scheme"},
		{file: seed, scheme: "sr25519", is: peerstore.ErrUnknownScheme},
		{file: seed[1:], scheme: "ed25519", is: keyfile.ErrFormat},
		{file: seed[2:], scheme: "ed25519", is: keyfile.ErrFormat, says: "31 bytes"},
		{file: seed + ":00", is: keyfile.ErrFormat},
		{file: b64(ed.Secret()), scheme: "ed25519", is: keyfile.ErrFormat, says: "public key or a secret"},
		{file: `{"crypto":{"kdf":{}},"version":4}`, is: keyfile.ErrEncrypted, says: "sign offline"},
		{file: `{"Crypto":{"cipher":"aes-128-ctr"},"version":3}`, is: keyfile.ErrEncrypted},
		{file: "-----BEGIN TENDERMINT PRIVATE KEY-----\nkdf: bcrypt\n\nAAAA\n=AAAA\n-----END TENDERMINT PRIVATE KEY-----\n", is: keyfile.ErrEncrypted},
		{file: strings.Replace(own, "Version: 1", "Version: 2", 1), is: keyfile.ErrFormat, says: "upgrade"},
		{file: pkcs8v2(ed, ed) + pkcs8v2(ed2, ed2), is: keyfile.ErrFormat, says: "more than one key"},
		{file: block("CERTIFICATE", []byte("x")), is: keyfile.ErrFormat, says: "none of its PEM blocks"},
		{file: solana(ed.Secret()), is: keyfile.ErrFormat, says: "64 numbers"},
		{file: "[256," + solana(pair(ed, ed)[1:])[1:], is: keyfile.ErrFormat, says: "0 to 255"},
		{file: "{\n\"priv_key\":\n" + seed + "x}", is: keyfile.ErrFormat, says: "line 3"},
		{file: `{"validators":[]}`, is: keyfile.ErrFormat, says: "a validator set"},
		{file: "// mine\n" + solana(pair(ed, ed)), is: keyfile.ErrFormat, says: "before its JSON"},
		{file: " \n", is: keyfile.ErrFormat, says: "empty"},
		{file: strings.Repeat("0", keyfile.MaxSize+1), is: keyfile.ErrFormat, says: "larger"},
	} {
		_, err := keyfile.Parse([]byte(c.file), c.scheme)
		require.ErrorIs(t, err, c.is, "%.200s", c.file)
		require.ErrorContains(t, err, c.says)
		requireNoSecret(t, err, ed)
		requireNoSecret(t, err, secp)
	}
	_, err := keyfile.Parse([]byte(solana(pair(ed, ed))), "secp256k1")
	require.ErrorContains(t, err, "scheme is ed25519")
}

func TestACutFileGivesNoOtherPrivateKeyAndLeaksNothing(t *testing.T) {
	for _, s := range samples() {
		if s.publicOnly {
			continue
		}
		for n := range len(s.file) {
			file, err := keyfile.Parse([]byte(s.file[:n]), s.scheme)
			if err != nil {
				requireNoSecret(t, err, s.key)
			} else if file.Private != nil {
				require.Equal(t, s.key.Key(), file.Key, "%s cut to %d bytes", s.name, n)
			}
		}
	}
}

func TestSaveIsPrivateAndNeverOverwrites(t *testing.T) {
	for _, scheme := range peerstore.Schemes() {
		path, key := filepath.Join(t.TempDir(), "key.pem"), generate(scheme)
		require.NoError(t, keyfile.Save(path, key))
		require.ErrorIs(t, keyfile.Save(path, generate(scheme)), fs.ErrExist)
		require.Equal(t, key.Secret(), must(keyfile.Load(path, "")).Private.Secret())
		if runtime.GOOS != "windows" {
			require.Equal(t, fs.FileMode(0o600), must(os.Stat(path)).Mode())
		}
	}
	_, err := keyfile.Load(filepath.Join(t.TempDir(), "absent"), "")
	require.ErrorIs(t, err, fs.ErrNotExist)
}

func TestNodeKeysKeepTheirPeerID(t *testing.T) {
	for _, kind := range crypto.KeyTypes {
		key, _, err := crypto.GenerateKeyPair(kind, 2048)
		require.NoError(t, err)
		wire := must(crypto.MarshalPrivateKey(key))
		for _, data := range [][]byte{wire, []byte(b64(wire) + "\n")} {
			require.True(t, key.Equals(must(keyfile.ParseNodeKey(data))))
		}
		if kind == crypto.RSA || kind == crypto.ECDSA {
			_, err := keyfile.Parse(wire, "")
			require.ErrorContains(t, err, "can be a node key but not a validator's")
		}
	}

	ed := generate(peerstore.Ed25519)
	key := must(keyfile.ParseNodeKey([]byte(solana(pair(ed, ed)))))
	require.True(t, bytes.Equal(ed25519.NewKeyFromSeed(ed.Secret()), must(key.Raw())))
	_, err := keyfile.ParseNodeKey([]byte(publicPEM(ed)))
	require.ErrorIs(t, err, keyfile.ErrPublicOnly)
	_, err = keyfile.ParseNodeKey(must(keyfile.Marshal(generate(peerstore.BLS12381))))
	require.ErrorContains(t, err, "no bls12381 node keys")
}

func FuzzParse(f *testing.F) {
	for _, s := range samples() {
		f.Add([]byte(s.file), s.scheme)
		if b, _ := pem.Decode([]byte(s.file)); b != nil {
			f.Add(b.Bytes, "")
		}
	}
	f.Fuzz(func(t *testing.T, data []byte, scheme string) {
		_, _ = keyfile.ParseNodeKey(data)
		file, err := keyfile.Parse(data, scheme)
		if err != nil {
			return
		}
		require.False(t, file.Key.IsZero())
		if file.Private != nil {
			require.Equal(t, file.Key, must(keyfile.Parse(must(keyfile.Marshal(file.Private)), "")).Key)
		}
	})
}
