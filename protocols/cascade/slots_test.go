package cascade

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

var slotScripts = map[string]string{
	"the slowest follower stops pruning, present or not": `
		append to 500
		follow a at 100          -> true
		follow b at 300          -> true
		prunable to 500          -> 100 a
		send a to 400            -> true
		ack a applied 400 confirmed 400
		leave b
		prunable to 500          -> 300 b
		prunable to 200          -> 200
		wait hours 23
		slots                    -> [a:400 b:300:absent]
		wait hours 1
		slots                    -> [a:400]`,
	"only what is applied is sent, and only what is sent is acked": `
		append to 100
		follow a at 0
		send a to 101            -> false
		send a to 60             -> true
		send a to 60             -> false
		ack a applied 61         -> refused
		ack a applied 50 confirmed 51 -> refused
		ack a applied 50 confirmed 50 -> ok
		ack a applied 49         -> refused`,
	"a relay holds a record that its leaf lacks": `
		append to 100
		follow relay at 100
		ack relay applied 100 confirmed 20 -> lowered
		prunable to 100          -> 20 relay
		holders of 100           -> [relay]
		holders of 101           -> []
		leave relay
		holders of 100           -> []`,
	"the lag cap lets go of the leaf, then of the relay": `
		append to 1000
		follow relay at 600
		ack relay applied 600 confirmed 10
		lag floor 500
		slots                    -> [relay:600]
		lag floor 700
		slots                    -> [relay:10:lapsed]
		prunable to 1000         -> 1000
		send relay to 800
		ack relay applied 800 confirmed 800 -> lowered
		leave relay
		lag floor 900
		slots                    -> []`,
	"a preferred follower displaces the stranger that is furthest ahead": `
		append to 100
		follow a at 10
		follow b at 90
		follow c at 50           -> false
		follow a at 20           -> true  # its own seat
		follow v at 0 preferred  -> true
		slots                    -> [a:20 b:90:absent v:0]
		follow w at 0 preferred  -> true
		follow x at 0 preferred  -> false`,
	"one spare seat is lent until its follower has caught up": `
		append to 100
		follow a at 100
		follow b at 100
		follow c at 10 stranded  -> true
		follow d at 10 stranded  -> false
		append to 200
		send c to 150
		ack c applied 99 confirmed 99
		slots                    -> [a:100 b:100 c:99]
		ack c applied 100 confirmed 100
		slots                    -> [a:100 b:100 c:100:absent]`,
	"past the cap on absent slots, the stranger longest away goes": `
		follow v at 0 preferred
		leave v
		wait hours 1
		follow a at 0
		leave a
		wait hours 1
		follow b at 0
		leave b
		slots                    -> [b:0:absent v:0:absent]`,
}

func TestSlotRules(t *testing.T) {
	for name, script := range slotScripts {
		t.Run(name, func(t *testing.T) {
			s, now := newSlots("self", Config{MaxFollowers: 2, MaxAbsentSlots: 2, SlotExpiry: 24 * time.Hour}), time.Unix(1, 0)
			play(t, script, func(command string, args []string) any {
				id := peer.ID(append(args, "")[0])
				switch command {
				case "append":
					s.cover(0, arg(args, "to"))
				case "follow":
					at := arg(args, "at")
					f := downstream{applied: at, confirmed: at, preferred: slices.Contains(args, "preferred"), session: &session{stop: func() {}}}
					return s.admit(id, f, slices.Contains(args, "stranded"), now)
				case "send":
					return s.forward(id, s.sessionOf(id), arg(args, "to"))
				case "ack":
					lowered, err := s.acknowledge(id, s.sessionOf(id), arg(args, "applied"), arg(args, "confirmed"), now)
					if err != nil {
						return "refused"
					}
					return map[bool]string{true: "lowered", false: "ok"}[lowered]
				case "leave":
					s.leave(id, now)
				case "wait":
					now = now.Add(time.Duration(arg(args, "hours")) * time.Hour)
					s.review(s.lagFloor, now)
				case "lag":
					s.review(arg(args, "floor"), now)
				case "prunable":
					limit, by := s.prunable(arg(args, "to"))
					return strings.TrimSpace(fmt.Sprint(limit, " ", string(by)))
				case "holders":
					var names []string
					for _, id := range s.holders(Bookmark{1, arg(args, "of")}) {
						names = append(names, string(id))
					}
					return names
				case "slots":
					return describeSlots(s)
				default:
					t.Fatal("no such command: ", command)
				}
				return nil
			})
		})
	}
}

func describeSlots(s *slots) (all []string) {
	for _, st := range s.status() {
		one := fmt.Sprint(string(st.ID), ":", st.Confirmed)
		if !st.Connected {
			one += ":absent"
		}
		if st.Lapsed {
			one += ":lapsed"
		}
		all = append(all, one)
	}
	return all
}
