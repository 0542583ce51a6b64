package broadcast

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestWhichPeeringWins(t *testing.T) {
	for name, row := range map[string]struct {
		contest
		want verdict
	}{
		"nothing competes": {contest{lower: true}, acceptHello},
		"crossed, and the lower waits for its answer": {contest{lower: true, ownHello: untested}, awaitOwnHello},
		"crossed, and the higher gives way":           {contest{ownHello: untested}, acceptHello},
		"the lower's hello was answered":              {contest{lower: true, ownHello: answering, live: newer}, refuseCrossed},
		"and its peering has ended since":             {contest{lower: true, ownHello: answering}, refuseCrossed},
		"the lower's hello met a dead connection":     {contest{lower: true, ownHello: silent}, acceptHello},
		"the lower has said hello meanwhile":          {contest{lower: true, ownHello: newer, live: silent}, refuseCrossed},
		"the higher has said hello meanwhile":         {contest{ownHello: newer}, acceptHello},
		"a live peering is probed first":              {contest{live: untested}, probeLive},
		"a late hello of the same process":            {contest{live: answering, sameInstance: true}, refuseCrossed},
		"a second node with the peer ID":              {contest{live: answering}, refuseDuplicate},
		"the peer restarted":                          {contest{live: silent}, acceptRestart},
		"the peer saw the peering end first":          {contest{live: silent, sameInstance: true}, acceptHello},
		"another hello won during the probe":          {contest{live: newer}, refuseCrossed},
	} {
		require.Equal(t, row.want, row.decide(), name)
	}
}

func TestOnlyASilentPeeringIsReplacedAndNoRivalIsTestedTwice(t *testing.T) {
	for i := range 2 * 2 * 5 * 5 {
		c := contest{lower: i%2 == 0, sameInstance: i/2%2 == 0, ownHello: rival(i / 4 % 5), live: rival(i / 20)}
		switch c.decide() {
		case acceptHello, acceptRestart:
			require.Contains(t, []rival{absent, silent}, c.live, "%+v", c)
		case awaitOwnHello:
			require.Equal(t, untested, c.ownHello, "%+v", c)
		case probeLive:
			require.Equal(t, untested, c.live, "%+v", c)
		}
	}
}
