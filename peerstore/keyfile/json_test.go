package keyfile_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/peerstore/keyfile"
)

func TestAKeyThatCanOnlyBePinnedGivesItsPublicHalf(t *testing.T) {
	secp, sr := generate(peerstore.Secp256k1), generate(peerstore.Ed25519)
	ethPrivate, eth := typed("tendermint/PrivKeySecp256k1eth", secp.Secret()), must(peerstore.NewKey("secp256k1eth", secp.Key().Bytes()))
	for file, want := range map[string]peerstore.Key{
		comet(typed("tendermint/PubKeySecp256k1eth", secp.Key().Bytes()), ethPrivate):                               eth,
		`{"priv_key":` + ethPrivate + `}`:                                                                           eth,
		comet(typed("tendermint/PubKeySr25519", sr.Key().Bytes()), typed("tendermint/PrivKeySr25519", sr.Secret())): must(peerstore.NewKey("sr25519", sr.Key().Bytes())),
	} {
		got, err := keyfile.Parse([]byte(file), "")
		require.NoError(t, err)
		require.Equal(t, want, got.Key)
		require.Nil(t, got.Private)
	}
}
