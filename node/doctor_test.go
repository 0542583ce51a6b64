package node

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/peerstore"
)

func TestTheLevelOfEachCheck(t *testing.T) {
	_, keys := newNetwork(t, 1)
	key, now := keys[0].Key(), time.Now()
	skews := func(d ...time.Duration) []Finding { return checkClock(d) }
	for want, cases := range map[Level][][]Finding{
		OK: {
			skews(0), skews(0, time.Hour), skews(-time.Hour, 0, time.Hour), checkOpenFiles(50, 65536, 300), checkUDPBuffer(8<<20, true), checkDisk(9<<30, 1<<40),
			checkBinding(peerstore.Self{Err: peerstore.ErrNoBinding}, now), checkBinding(peerstore.Self{Key: key, Expiry: now.AddDate(0, 1, 0)}, now),
		},
		Warning: {skews(), skews(-5 * time.Second), checkOpenFiles(50, 256, 300), checkUDPBuffer(212992, true), checkDisk(1<<30, 1<<40)},
		Fault: {
			skews(0, time.Hour, time.Hour), checkOpenFiles(1020, 1024, 4), checkDisk(0, 1<<40),
			checkBinding(peerstore.Self{Key: key, Err: peerstore.ErrRevoked}, now), checkBinding(peerstore.Self{Key: key, Expiry: now.Add(time.Hour)}, now),
		},
	} {
		for _, findings := range cases {
			require.Len(t, findings, 1)
			require.Equal(t, want, findings[0].Level, findings[0].Detail)
		}
	}
	require.Contains(t, skews(-2 * time.Hour)[0].Detail, "2h0m0s behind")
}
