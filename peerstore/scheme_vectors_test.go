package peerstore_test

import (
	"bytes"
	"encoding/asn1"
	"encoding/base64"
	"encoding/hex"
	"math/big"
	"os"
	"strings"
	"testing"

	"github.com/cloudflare/circl/ecc/bls12381"
	"github.com/cloudflare/circl/sign/mldsa/mldsa65"
	"github.com/foggara/foggara/peerstore"
	"github.com/stretchr/testify/require"
)

var schemeNames = []string{peerstore.Ed25519, peerstore.Secp256k1, peerstore.BLS12381, peerstore.MLDSA65}

func schemeHex(t testing.TB, s string) []byte {
	b, err := hex.DecodeString(s)
	require.NoError(t, err)
	return b
}

func schemeKey(t testing.TB, s string) peerstore.Key {
	key, err := peerstore.ParseKey(s)
	require.NoError(t, err)
	return key
}

func TestEverySchemeVerifiesOnlyWhatItsKeySigned(t *testing.T) {
	msg := []byte("a binding")
	for _, scheme := range schemeNames {
		t.Run(scheme, func(t *testing.T) {
			key, err := peerstore.GenerateKey(scheme)
			require.NoError(t, err)
			other, err := peerstore.GenerateKey(scheme)
			require.NoError(t, err)
			sig, err := key.Sign(msg)
			require.NoError(t, err)
			require.NoError(t, key.Key().Verify(msg, sig))

			flipped := bytes.Clone(sig)
			flipped[len(sig)/2] ^= 1
			for _, bad := range [][]byte{nil, flipped, sig[1:], append(bytes.Clone(sig), 0), make([]byte, len(sig))} {
				require.ErrorIs(t, key.Key().Verify(msg, bad), peerstore.ErrBadSignature)
			}
			require.ErrorIs(t, key.Key().Verify([]byte("another"), sig), peerstore.ErrBadSignature)
			require.ErrorIs(t, other.Key().Verify(msg, sig), peerstore.ErrBadSignature)

			_, err = peerstore.NewKey(scheme, key.Key().Bytes()[1:])
			require.ErrorIs(t, err, peerstore.ErrInvalidKey)
			_, err = peerstore.NewPrivateKey(scheme, key.Secret()[1:])
			require.ErrorIs(t, err, peerstore.ErrInvalidKey)
		})
	}
}

func TestScalarsOutOfRangeAreRefusedNotReduced(t *testing.T) {
	for _, scheme := range []string{peerstore.Secp256k1, peerstore.BLS12381} {
		for _, fill := range []byte{0, 0xff} {
			_, err := peerstore.NewPrivateKey(scheme, bytes.Repeat([]byte{fill}, 32))
			require.ErrorIs(t, err, peerstore.ErrInvalidKey, "%s %x", scheme, fill)
		}
	}
}

// The key and signatures come from OpenSSL 4.0.1: dgst -sha256 -sign over "foggara".
func TestSecp256k1TakesOpenSSLSignaturesInEveryForm(t *testing.T) {
	const x = "96c9c8053e8f2fce6864b36a1e18cd4c21b84919284d1d08e5137ba7dbae6eba"
	key := schemeKey(t, "secp256k1:04"+x+"1e970db27cf681a6e3c2b79107ebae43251976f029d3cd5c714eca2b4d46095c")
	require.Equal(t, "secp256k1:02"+x, key.String())
	for name, der := range map[string]string{
		"high s": "30460221009ee4a2c21657ab46d17464fa042c4e36334c97ba94a111959f4a6eda54b41cb7022100a6c77b0db816a798aabda96fa1cddd36b882c5bc3c28f04de03bf97746c8888c",
		"low s":  "3044022009eb166539b6db34778cb072c6842ed34bcc410fc78230a866e0ad3425fe938d02207c0290f2645d6a5079ce9d6cb86b884af3f1eb2c891b4995789627c88973ce10",
	} {
		var parts struct{ R, S *big.Int }
		_, err := asn1.Unmarshal(schemeHex(t, der), &parts)
		require.NoError(t, err)
		plain := append(parts.R.FillBytes(make([]byte, 32)), parts.S.FillBytes(make([]byte, 32))...)
		for _, sig := range [][]byte{schemeHex(t, der), plain} {
			require.NoError(t, key.Verify([]byte("foggara"), sig), name)
			require.ErrorIs(t, key.Verify([]byte("Foggara"), sig), peerstore.ErrBadSignature, name)
		}
	}
}

// The vectors are from the verify cases of github.com/ethereum/bls12-381-tests.
func TestBLSMatchesEthereumVectors(t *testing.T) {
	vectors := []struct {
		key string
		msg byte // 32 times
		sig string
	}{
		{
			"a491d1b0ecd9bb917989f0e74f0dea0422eac4a873e5e2644f368dffb9a6e20fd6e10c1b77654d067c0618f6e5a7f79a", 0x56,
			"882730e5d03f6b42c3abc26d3372625034e1d871b65a8a6b900a56dae22da98abbe1b68f85e49fe7652a55ec3d0591c20767677e33e5cbb1207315c41a9ac03be39c2e7668edc043d6cb1d9fd93033caa8a1c5b0e84bedaeb6c64972503a43eb",
		},
		{
			"b301803f8b5ac4a1133581fc676dfedc60d891dd5fa99028805e5ea5b08d3491af75d0707adab3b70c6a6a580217bf81", 0x00,
			"b23c46be3a001c63ca711f87a005c200cc550b9429d5f4eb38d74322144f1b63926da3388979e5321012fb1a0526bcd100b5ef5fe72628ce4cd5e904aeaa3279527843fae5ca9ca675f4f51ed8f83bbf7155da9ecc9663100a885d5dc6df96d9",
		},
		{
			"b53d21a4cfd562c469cc81514d4ce5a6b577d8403d32a394dc265dd190b47fa9f829fdd7963afdf972e5e77854051f6f", 0xab,
			"ae82747ddeefe4fd64cf9cedb9b04ae3e8a43420cd255e3c7cd06a8d88b7c7f8638543719981c5d16fa3527c468c25f0026704a6951bde891360c7e8d12ddee0559004ccdbe6046b55bae1b257ee97f7cdb955773d7cf29adf3ccbb9975e4eb9",
		},
		{ // the secret is 1
			"97f1d3a73197d7942695638c4fa9ac0fc3688c4f9774b905a14e3a3f171bac586c55e83ff97a1aeffb3af00adb22c6bb", 0x12,
			"a42ae16f1c2a5fa69c04cb5998d2add790764ce8dd45bf25b29b4700829232052b52352dcff1cf255b3a7810ad7269601810f03b2bc8b68cf289cf295b206770605a190b6842583e47c3d1c0f73c54907bfb2a602157d46a4353a20283018763",
		},
	}
	for i, v := range vectors {
		key, msg := schemeKey(t, "bls12381:"+v.key), bytes.Repeat([]byte{v.msg}, 32)
		require.NoError(t, key.Verify(msg, schemeHex(t, v.sig)))
		for _, bad := range []string{vectors[(i+1)%len(vectors)].sig, v.sig[:184] + "ffffffff", "c0" + strings.Repeat("00", 95)} {
			require.ErrorIs(t, key.Verify(msg, schemeHex(t, bad)), peerstore.ErrBadSignature)
		}
	}

	one, err := peerstore.NewPrivateKey(peerstore.BLS12381, append(make([]byte, 31), 1))
	require.NoError(t, err)
	require.Equal(t, "bls12381:"+vectors[3].key, one.Key().String())
	sig, err := one.Sign(bytes.Repeat([]byte{vectors[3].msg}, 32))
	require.NoError(t, err)
	require.Equal(t, vectors[3].sig, hex.EncodeToString(sig))

	uncompressed, err := peerstore.NewKey(peerstore.BLS12381, bls12381.G1Generator().Bytes())
	require.NoError(t, err)
	require.Equal(t, one.Key(), uncompressed)
	_, err = peerstore.ParseKey("bls12381:c0" + strings.Repeat("00", 47))
	require.ErrorIs(t, err, peerstore.ErrInvalidKey, "the identity")
}

func TestMLDSAMatchesOpenSSL(t *testing.T) {
	file, err := os.ReadFile("testdata/mldsa65-openssl.txt")
	require.NoError(t, err)
	words := strings.Fields(string(file))
	public, err := base64.StdEncoding.DecodeString(words[len(words)-2])
	require.NoError(t, err)
	sig, err := base64.StdEncoding.DecodeString(words[len(words)-1])
	require.NoError(t, err)

	var seed [mldsa65.SeedSize]byte
	for i := range seed {
		seed[i] = byte(i)
	}
	_, expanded := mldsa65.NewKeyFromSeed(&seed)
	for _, secret := range [][]byte{seed[:], expanded.Bytes()} {
		key, err := peerstore.NewPrivateKey(peerstore.MLDSA65, secret)
		require.NoError(t, err)
		require.Equal(t, public, key.Key().Bytes())
		require.NoError(t, key.Key().Verify([]byte("foggara"), sig))
		own, err := key.Sign([]byte("foggara"))
		require.NoError(t, err)
		require.NoError(t, key.Key().Verify([]byte("foggara"), own))
	}

	damaged := expanded.Bytes()
	damaged[200] ^= 1
	_, err = peerstore.NewPrivateKey(peerstore.MLDSA65, damaged)
	require.ErrorContains(t, err, "damaged")
}

// Keys and signatures come from strangers' cards.
func FuzzSchemeVerify(f *testing.F) {
	for i, scheme := range schemeNames {
		key, err := peerstore.GenerateKey(scheme)
		require.NoError(f, err)
		sig, err := key.Sign([]byte("signed"))
		require.NoError(f, err)
		f.Add(uint8(i), key.Key().Bytes(), sig)
	}
	f.Fuzz(func(t *testing.T, which uint8, public, sig []byte) {
		key, err := peerstore.NewKey(schemeNames[int(which)%len(schemeNames)], public)
		if err != nil {
			return
		}
		require.Equal(t, key, schemeKey(t, key.String()), "the canonical form is stable")
		if err := key.Verify([]byte("signed"), sig); err != nil {
			require.ErrorIs(t, err, peerstore.ErrBadSignature)
		}
	})
}
