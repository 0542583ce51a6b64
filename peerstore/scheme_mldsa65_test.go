package peerstore_test

import (
	"encoding/base64"
	"os"
	"strings"
	"testing"

	"github.com/cloudflare/circl/sign/mldsa/mldsa65"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/peerstore"
)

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
