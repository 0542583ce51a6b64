package cascade

import (
	"cmp"
	"fmt"
	"regexp"
	"testing"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/protocols/cascade/internal/chain"
)

// Writers a, b and c each have a history and the evidence beside it. A command
// names the one that acts.
var historyScripts = map[string]string{
	"a follower takes each batch once, in order": `
		a appends count 10       -> 1:10
		a appends count 10       -> 1:20
		b appends count 1        -> not the writer
		b takes a upto 20        -> the next is 1
		b takes a upto 10        -> 1:10
		b takes a upto 10        -> the next is 11
		b awaits 1:20            -> false
		b takes a upto 20
		b awaits 1:20            -> true`,
	"a promotion replaces the records that it lacks": `
		a appends count 10
		b takes a upto 10
		c takes a upto 10
		a appends count 5
		b promotes               -> term 2
		c learns b               -> follower
		c takes a upto 15        -> outside term 1
		c awaits 1:15            -> not in the log's history
		a learns b               -> diverged above 10
		a appends count 1        -> diverged
		a awaits 1:10            -> true`,
	"of two promotions the higher term wins": `
		a appends count 10
		b takes a upto 10
		c takes a upto 10
		b promotes               -> term 2
		c promotes               -> term 3
		b appends count 5        -> 2:15
		b learns c               -> diverged above 10
		a learns c               -> follower
		a promotes               -> term 101`,
	"a retired writer is powerless": `
		a appends count 10
		b takes a upto 10
		b retires a
		a appends count 5
		b takes a upto 15        -> beyond its retirement
		a promotes
		b learns a               -> retired`,
	"a seal raises the head until a later term rules it out": `
		a appends count 10
		b takes a upto 10
		a appends count 10
		c hears a upto 20        -> head 20
		c hears a upto 10        -> head 20
		b promotes
		c learns b
		c hears a upto 20        -> head 10`,
}

// actor drives the cores as a node would, with no disk and no network.
type actor struct {
	history
	heard  *evidence
	key    crypto.PrivKey
	sealed map[uint64]chain.Batch // by last LSN
}

func newActors(t *testing.T) map[string]*actor {
	actors, cfg := map[string]*actor{}, LogConfig{Name: testLog}
	for _, name := range []string{"a", "b", "c"} {
		key, id := newKey(t)
		cfg.Writers = append(cfg.Writers, id)
		actors[name] = &actor{history{self: id, genesis: chain.Genesis(testNetwork, testLog)}, newEvidence(), key, map[uint64]chain.Batch{}}
	}
	for _, a := range actors {
		a.cfg, a.writeTerm = cfg, firstTerm(cfg, a.self)
	}
	return actors
}

func (a *actor) act(t *testing.T, other *actor, args []string) (any, error) {
	switch args[0] {
	case "appends":
		if err := a.mayAppend(false); err != nil {
			return nil, err
		}
		var records chain.Builder
		for range arg(args, "count") {
			records.Add(nil, nil)
		}
		batches, err := records.Seal(a.genesis, a.self, a.key, a.writeTerm, a.applied(), a.prefix(a.tip).Digest)
		require.NoError(t, err)
		a.tip, a.sealed[batches[0].Seal.Last] = batches[0].Seal, batches[0]
	case "takes":
		b, err := a.inspect(other.sealed[arg(args, "upto")].Raw)
		if err == nil {
			err = a.continuedBy(b)
		}
		if err != nil {
			return nil, err
		}
		a.tip = b.Seal
	case "hears":
		a.heard.add(a.history, other.self, other.sealed[arg(args, "upto")].Seal)
		return fmt.Sprint("head ", a.heard.head(a.history)), nil
	case "promotes":
		starts, err := a.nextTerm()
		require.NoError(t, err)
		a.starts, a.writeTerm = starts, starts.Term()
		return fmt.Sprint("term ", a.writeTerm), starts[len(starts)-1].Sign(a.genesis, a.self, a.key)
	case "learns":
		starts, err := a.lineageOf(other.starts[len(other.starts)-1], other.starts)
		if err != nil {
			return nil, err
		}
		if a.fork, a.starts = a.forkUnder(starts), starts; a.fork != nil {
			return fmt.Sprint("diverged above ", a.fork.valid), nil
		}
		return a.role(), nil
	case "retires":
		a.cfg.Retired = []Retirement{{Writer: other.self, LSN: a.applied(), Digest: a.tip.Digest}}
	case "awaits":
		b, err := ParseBookmark(args[1])
		require.NoError(t, err)
		return a.reached(b)
	default:
		t.Fatal("no such command: ", args[0])
	}
	return a.end(), nil
}

func TestHistoryRules(t *testing.T) {
	refusals := regexp.MustCompile(`diverged|not the writer|the next is \d+|outside term \d+|not in the log's history|beyond its retirement|retired`)
	for name, script := range historyScripts {
		t.Run(name, func(t *testing.T) {
			actors := newActors(t)
			play(t, script, func(who string, args []string) any {
				result, err := actors[who].act(t, actors[append(args, "")[1]], args)
				if err != nil {
					return cmp.Or(refusals.FindString(err.Error()), err.Error())
				}
				return result
			})
		})
	}
}
