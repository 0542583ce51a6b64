package peerstore_test

import (
	"encoding/asn1"
	"math/big"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/peerstore"
)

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
