package cascade

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/stretchr/testify/require"
)

// A step "for N ..." is N ticks in which the feeder sends so many bytes and
// records each. Its result is the first verdict, and the tick that brought it.
var stallScripts = map[string]string{
	"an idle log is no stall": `
		for 100                       -> none`,
	"a feeder that withholds is left after a timeout": `
		head at 10
		for 100                       -> stalled at 7
		for 100                       -> stalled at 6  # nobody else had the records`,
	"a trickle of records does not excuse it": `
		head at 1000
		for 100 bytes 100 records 1   -> stalled at 7`,
	"a small log that is kept up with is no stall": `
		head at 3
		for 3 bytes 100 records 1     -> none
		for 100                       -> none`,
	"bytes without a whole batch buy five timeouts": `
		head at 10
		for 100 bytes 70000           -> slow at 31`,
	"patience doubles that": `
		head at 10
		patience of 2
		for 200 bytes 70000           -> slow at 121`,
	"a busy or pinned follower blames nobody": `
		head at 10
		for 100 excused               -> none
		for 100                       -> stalled at 6`,
}

func TestStallRules(t *testing.T) {
	for name, script := range stallScripts {
		t.Run(name, func(t *testing.T) {
			rule, p := stall{timeout: defaultTimeout}, progress{}
			play(t, script, func(command string, args []string) any {
				if command != "for" {
					p.head, rule.patience = max(p.head, arg(args, "at")), int(arg(args, "of"))
					return nil
				}
				p.excused = slices.Contains(args, "excused")
				for i := range arg(append([]string{command}, args...), "for") {
					p.bytes, p.applied = p.bytes+arg(args, "bytes"), p.applied+arg(args, "records")
					if err := rule.tick(p); err != nil {
						return fmt.Sprint(map[error]string{errStalled: "stalled", errSlowBatch: "slow"}[err], " at ", i+1)
					}
				}
				return "none"
			})
		})
	}
}

func TestSilenceEndsWithAnySign(t *testing.T) {
	var s silence
	for i, signs := range []uint64{1, 1, 1, 2, 2} {
		require.Equal(t, []time.Duration{0, tick, 2 * tick, 0, tick}[i], s.tick(signs))
	}
}

func TestRanking(t *testing.T) {
	r, now := ranking{demoted: map[peer.ID]time.Time{}}, time.Unix(1, 0)
	causes := map[string]error{"silent": errSilent, "lied": errBadData, "stalled": errStalled, "slow": errSlowBatch, "disk": ErrStorage}
	play(t, `
		a silent advanced  -> useful true, demoted false, patience 0
		a silent current   -> useful true, demoted false, patience 0
		a disk             -> useful false, demoted false, patience 0  # this node's own fault
		a silent           -> useful false, demoted true, patience 0
		b lied advanced    -> useful true, demoted true, patience 0
		c slow             -> useful false, demoted true, patience 1
		d slow advanced    -> useful true, demoted true, patience 2
		e stalled advanced -> useful true, demoted true, patience 2
		f silent advanced  -> useful true, demoted false, patience 0
	`, func(feeder string, args []string) any {
		now = now.Add(time.Second)
		useful := r.judge(peer.ID(feeder), causes[args[0]], slices.Contains(args, "advanced"), slices.Contains(args, "current"), now)
		return fmt.Sprintf("useful %t, demoted %t, patience %d", useful, r.isDemoted(peer.ID(feeder)), r.patience)
	})
	offers := []*reply{{from: "e"}, {from: "a"}, {from: "f"}}
	slices.SortFunc(offers, r.compare)
	require.Equal(t, []*reply{{from: "f"}, {from: "a"}, {from: "e"}}, offers)
	r.expire(now.Add(demotion))
	require.Empty(t, r.demoted)
}
