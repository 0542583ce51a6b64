package setfile_test

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/test"
	"github.com/mr-tron/base58"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/peerstore/keyfile"
	"github.com/foggara/foggara/peerstore/setfile"
)

type set = []peerstore.Validator

func newKey(t testing.TB, scheme string) peerstore.Key {
	key, err := peerstore.GenerateKey(scheme)
	require.NoError(t, err)
	return key.Key()
}

func b64(key peerstore.Key) string { return base64.StdEncoding.EncodeToString(key.Bytes()) }

func member(kind string, key peerstore.Key, name string) string {
	return fmt.Sprintf(`{"address": "00", "pub_key": {"type": %q, "value": %q}, "power": "1", "name": %q}`, kind, b64(key), name)
}

func edMember(key peerstore.Key) string { return member("tendermint/PubKeyEd25519", key, "") }

func reply(height, total int, members ...string) string {
	return fmt.Sprintf(`{"jsonrpc": "2.0", "id": -1, "result": {"block_height": "%d", "validators": [%s], "count": "%d", "total": "%d"}}`,
		height, strings.Join(members, ",\n"), len(members), total)
}

type sample struct {
	name, file, scheme string
	want               set
}

func samples(t testing.TB) []sample {
	a, b, c, d := newKey(t, "ed25519"), newKey(t, "ed25519"), newKey(t, "ed25519"), newKey(t, "ed25519")
	secp, bls, ml := newKey(t, "secp256k1"), newKey(t, "bls12381"), newKey(t, "mldsa65")
	sr, err := peerstore.NewKey("sr25519", a.Bytes())
	require.NoError(t, err)
	plain, err := peerstore.NewKey("ed25519", []byte(strings.Repeat("k", 32)))
	require.NoError(t, err)
	pin := test.RandPeerIDFatal(t)
	two := set{{Key: a}, {Key: b}}
	genesis := `{"chain_id": "x", "validators": [` + edMember(a) + "," + edMember(b) + `]}`
	return []sample{
		{"list", fmt.Sprintf("# epoch = \"1\"\n%s\n\n0x%X # second\n\"%s\",\nED25519:%s", a, b.Bytes(), b64(c), base58.Encode(d.Bytes())), "",
			set{{Key: a}, {Key: b}, {Key: c}, {Key: d}}},
		{"quoted base64 that looks like TOML", `"` + b64(plain) + `"`, "", set{{Key: plain}}},
		{"list by length", fmt.Sprintf("%x\n%s\n%s\n", secp.Bytes(), b64(bls), b64(ml)), "", set{{Key: secp}, {Key: bls}, {Key: ml}}},
		{"list with a scheme", fmt.Sprintf("%x\n%s\n", sr.Bytes(), b), "SR25519", set{{Key: sr}, {Key: b}}},
		{"network.toml", fmt.Sprintf("name = \"demo\"\n[[validators]]\nkey = %q\nname = \"a\"\n[[validators]]\nkey = %q\npeer = %q\n[[logs]]\nname = \"l\"\n", a, sr, pin), "",
			set{{Key: a, Name: "a"}, {Key: sr, Peer: pin}}},
		{"inline tables", fmt.Sprintf("validators = [{key = %q}, {key = %q}]", a, b), "", two},
		{"genesis.json", `{"validators": [` + strings.Join([]string{
			member("tendermint/PubKeyEd25519", a, "één"), member("tendermint/PubKeySecp256k1", secp, "two"),
			member("cometbft/PubKeyBls12_381", bls, "two"), member("tendermint/PubKeySr25519", sr, ""),
		}, ",\n") + `], "app_state": {"validators": 1}}`, "", set{{Key: a, Name: "één"}, {Key: secp, Name: "two"}, {Key: bls, Name: "two"}, {Key: sr}}},
		{"Cosmos SDK genesis", `{"app_name": "simd", "consensus": ` + genesis + `}`, "", two},
		{"/genesis", `{"result": {"genesis": ` + genesis + `}}`, "", two},
		{"/validators", reply(5, 2, edMember(a), edMember(b)), "", two},
		{"every page", reply(5, 2, edMember(a)) + "\n" + reply(5, 2, edMember(b)), "", two},
		{"REST", `{"validators": [{"pub_key": {"@type": "/cosmos.crypto.ed25519.PubKey", "key": "` + b64(a) + `"}}], "pagination": {"next_key": null, "total": "1"}}`, "", two[:1]},
	}
}

func TestEveryFormatGivesItsSetHoweverItWasSaved(t *testing.T) {
	for _, s := range samples(t) {
		t.Run(s.name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "set")
			for _, data := range []string{s.file, "\ufeff" + strings.ReplaceAll("\n"+s.file+"\n", "\n", " \r\n\r\n\t")} {
				require.NoError(t, os.WriteFile(path, []byte(data), 0o600))
				got, err := setfile.Load(path, s.scheme)
				require.NoError(t, err)
				require.Equal(t, s.want, got)
			}
		})
	}
}

func TestBadSetsAreRefusedWithTheirCause(t *testing.T) {
	a, b := newKey(t, "ed25519"), newKey(t, "ed25519")
	var many strings.Builder
	for i := range peerstore.MaxValidators + 1 {
		fmt.Fprintf(&many, "%064x\n", i)
	}
	for _, c := range []struct {
		file string
		is   error
		says string
	}{
		{reply(5, 3, edMember(a), edMember(b)), setfile.ErrPartial, "2 of 3"},
		{`{"validators": [` + edMember(a) + `], "total": 2}`, setfile.ErrPartial, "1 of 2"},
		{`{"validators": [` + edMember(a) + `], "pagination": {"next_key": "AA=="}}`, setfile.ErrPartial, "next page"},
		{reply(5, 2, edMember(a)) + reply(6, 2, edMember(b)), setfile.ErrFormat, "same ?height="},
		{reply(5, 2, edMember(a)) + reply(5, 2, edMember(a)), peerstore.ErrInvalidSet, "same key"},
		{reply(5, 1, edMember(a))[:90], setfile.ErrFormat, "cut short"},
		{reply(5, 2, edMember(a), `{"pub_key": null}`), setfile.ErrFormat, "validator 2"},
		{reply(5, 1, member("tendermint/PubKeySecp256k1", a, "")), peerstore.ErrInvalidKey, "32 bytes"},
		{`{"error": {"code": -32603, "data": "height 9 is too high\n"}}`, setfile.ErrFormat, `too high\n`},
		{`{"chain_id": "x", "validators": []}`, setfile.ErrFormat, "/validators"},
		{"HTTP/1.1 200 OK\n\n" + reply(5, 1, edMember(a)), setfile.ErrFormat, "before its JSON"},
		{fmt.Sprintf("[%q]", a), setfile.ErrFormat, "one key per line"},
		{"{\n\n,}", setfile.ErrFormat, "line 3"},
		{`{"validators": [` + strings.Repeat("{},", 100_000) + `{}]}`, peerstore.ErrInvalidSet, "more than"},
		{many.String(), peerstore.ErrInvalidSet, "more than"},
		{"# nobody\n", setfile.ErrFormat, "no validators"},
		{"name = \"demo\"\n", setfile.ErrFormat, "no validators"},
		{fmt.Sprintf("%s\n\n%s\n", a, b64(a)), peerstore.ErrInvalidSet, "lines 1 and 3"},
		{fmt.Sprintf("%s\n%s\n", a, b.String()[:71]), setfile.ErrFormat, "line 2"},
		{fmt.Sprintf("%x\n", a.Bytes()[:20]), setfile.ErrFormat, "20 bytes"},
		{fmt.Sprintf("%s %s\n", a, b), setfile.ErrFormat, "one key"},
		{fmt.Sprintf("[[validators]]\nkey = %q\npin = \"x\"\n", a), setfile.ErrFormat, `unknown field "pin"`},
		{fmt.Sprintf("[[validators]]\nkey = %q\npeer = \"x\"\n", a), setfile.ErrFormat, "not a peer ID"},
		{"[[validators]]\nname = \"a\"\n", peerstore.ErrInvalidSet, "no key"},
		{"[[validators]]\nkey = \"\n", setfile.ErrFormat, "line 2"},
		{strings.Repeat("\n", setfile.MaxSize+1), setfile.ErrFormat, "larger"},
	} {
		if testing.Short() && len(c.file) > 1<<20 {
			continue
		}
		_, err := setfile.Parse([]byte(c.file), "")
		require.ErrorIs(t, err, c.is, "%.300s", c.file)
		require.ErrorContains(t, err, c.says)
	}
}

func TestAPrivateKeyGivenByMistakeIsNotShown(t *testing.T) {
	key, err := peerstore.GenerateKey("ed25519")
	require.NoError(t, err)
	pem, err := keyfile.Marshal(key)
	require.NoError(t, err)
	pair := append(key.Secret(), key.Key().Bytes()...)
	for _, spelling := range []string{
		string(pem), fmt.Sprintf("%x", pair), base58.Encode(pair), base64.StdEncoding.EncodeToString(pair),
		strings.ReplaceAll(fmt.Sprintf("%d", pair), " ", ","), `{"priv_key": {"value": "` + base64.StdEncoding.EncodeToString(pair) + `"}}`,
	} {
		_, err := setfile.Parse([]byte(spelling), "")
		require.ErrorIs(t, err, setfile.ErrFormat)
		for i := range len(spelling) - 8 {
			require.NotContains(t, err.Error(), spelling[i:i+8])
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, s := range samples(f) {
		f.Add([]byte(s.file), s.scheme)
	}
	for _, template := range []string{
		"name;key;power\none;$a;5\n\"t;o\";$aminos;3", "one $hexa\n{\"ed25519\":\"$b\"}",
		`{"validators":[{"identityPubkey":"$58a","activatedStake":1e30},{"key":"$keyb","peerId":""}]}`,
		`{"app_state":{"gentxs":[{"value":{"msg":[{"type":"MsgCreateValidator","value":{"pubkey":"$aminoa"}}]}}]}}`,
	} {
		f.Add([]byte(newTemplates(f).spell.Replace(template)), "")
	}
	f.Fuzz(func(t *testing.T, data []byte, scheme string) {
		if file, err := setfile.Read(bytes.NewReader(data), scheme); err == nil {
			require.NoError(t, peerstore.CheckValidators(file.Validators))
		}
		got, err := setfile.Parse(data, scheme)
		if err != nil {
			return
		}
		var list strings.Builder
		for _, v := range got {
			fmt.Fprintln(&list, v.Key)
		}
		again, err := setfile.Parse([]byte(list.String()), "")
		require.NoError(t, err)
		require.Len(t, again, len(got))
		for i := range got {
			require.Equal(t, got[i].Key, again[i].Key)
		}
	})
}
