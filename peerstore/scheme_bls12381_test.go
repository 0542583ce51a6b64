package peerstore_test

import (
	"bytes"
	"encoding/hex"
	"strings"
	"testing"

	"github.com/cloudflare/circl/ecc/bls12381"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/peerstore"
)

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

func TestAFailedBLSSignatureNamesTheCiphersuites(t *testing.T) {
	key, err := peerstore.GenerateKey(peerstore.BLS12381)
	require.NoError(t, err)
	var secret bls12381.Scalar
	require.NoError(t, secret.UnmarshalBinary(key.Secret()))
	var sig bls12381.G2
	sig.Hash([]byte("vote"), []byte("BLS_SIG_BLS12381G2_XMD:SHA-256_SSWU_RO_NUL_"))
	sig.ScalarMult(&secret, &sig)
	err = key.Key().Verify([]byte("vote"), sig.BytesCompressed())
	require.ErrorIs(t, err, peerstore.ErrBadSignature)
	require.Regexp(t, "POP.*CometBFT.*NUL", err.Error())
}
