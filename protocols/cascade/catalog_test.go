package cascade

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/protocols/cascade/internal/chain"
	"github.com/foggara/foggara/protocols/cascade/internal/snapshot"
)

var catalogScripts = map[string]string{
	"a node keeps the newest two, and prunes up to the newest": `
		floor                  -> none
		hears a at 10          -> [a10?]
		floor                  -> 10
		holds a at 10          -> [a10]
		holds a at 20
		hears a at 30          -> [a30? a20 a10]
		floor                  -> 20
		holds a at 30          -> [a30 a20]`,
	"one writer cannot push out another's": `
		hears b at 10
		hears a at 100
		hears a at 200
		hears a at 300         -> [a300? a200? b10?]
		hears a at 50          -> [a300? a200? b10?]`,
	"a writer can make one again": `
		holds a at 10
		holds a at 10 again 1  -> [a10]
		hears b at 20
		hears b at 20 again 1  -> [b20? a10]`,
	"a later term takes those that it replaces": `
		holds a at 10
		holds a at 20
		term after 15          -> [a10]
		hears a at 20          -> [a10]`,
	"a node fetches one when its own do not reach its records": `
		hears a at 10
		wanted                 -> []
		prunes to 5
		wanted                 -> [a10?]
		holds a at 10
		hears a at 30
		wanted                 -> []
		wanted oversize        -> [a30?]
		prunes to 31
		wanted                 -> []`,
	"a node that holds none still knows how far to prune": `
		keeps count 0
		holds a at 10          -> [a10?]
		prunes to 5
		wanted oversize        -> []
		floor                  -> 10`,
}

func TestCatalogRules(t *testing.T) {
	show := func(entries []entry) (all []string) {
		for _, e := range entries {
			all = append(all, fmt.Sprint(string(e.Writer), e.LSN, map[bool]string{false: "?"}[e.held]))
		}
		return all
	}
	for name, script := range catalogScripts {
		t.Run(name, func(t *testing.T) {
			c, h := catalog{keep: 2}, history{cfg: LogConfig{Writers: []peer.ID{"a", "b"}}}
			play(t, script, func(command string, args []string) any {
				switch command {
				case "hears", "holds":
					m := &snapshot.Manifest{Term: 1, LSN: arg(args, "at"), Time: arg(args, "again"), Size: arg(args, "again"), Writer: peer.ID(args[0])}
					if m.Raw = fmt.Append(nil, args); command == "holds" || c.isNews(m) {
						c.add(&entry{Manifest: m, held: command == "holds"})
					}
				case "term":
					h.starts = chain.Lineage{{Term: 2, Last: arg(args, "after")}}
				case "prunes":
					h.base = &chain.Seal{Last: arg(args, "to")}
				case "keeps":
					c.keep = int(arg(args, "count"))
				case "wanted":
					return show(c.wanted(h, len(args) > 0))
				case "floor":
					return strings.Replace(fmt.Sprint(c.floor(h)), fmt.Sprint(uint64(math.MaxUint64)), "none", 1)
				default:
					t.Fatal("no such command: ", command)
				}
				c.sweep(h, math.MaxUint64)
				return show(c.usable(h))
			})
		})
	}
}
