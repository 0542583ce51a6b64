package peerstore

import (
	"strings"
	"testing"

	"github.com/oasisprotocol/curve25519-voi/curve"
	"github.com/stretchr/testify/require"
)

func TestAKeyForWhichAnybodyCanSignIsRefused(t *testing.T) {
	for _, point := range curve.EIGHT_TORSION {
		_, err := NewKey(Ed25519, must(point.MarshalBinary()))
		require.ErrorContains(t, err, "small order")
	}
	// crypto/ed25519 also takes these, the identity and y = 0 written another way.
	for _, digits := range []string{"01" + strings.Repeat("00", 30) + "80", "ee" + strings.Repeat("ff", 30) + "7f", "ed" + strings.Repeat("ff", 31)} {
		_, err := ParseKey("ed25519:" + digits)
		require.ErrorContains(t, err, "small order")
	}
}
