package testnet

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/foggara/foggara/internal/simlink"
)

// Link describes one direction between two nodes.
type Link struct {
	// Latency is the one-way delay.
	Latency time.Duration
	// Jitter adds between zero and this much to each packet, without reordering.
	Jitter time.Duration
	// Loss is the share of packets lost, from 0 to 1.
	Loss float64
}

func (l Link) check() error {
	if l.Latency >= 0 && l.Jitter >= 0 && l.Loss >= 0 && l.Loss <= 1 {
		return nil
	}
	return fmt.Errorf("a link with latency %v, jitter %v and loss %g: use times of zero or more, and a loss from 0 to 1", l.Latency, l.Jitter, l.Loss)
}

func checkBandwidth(bitsPerSecond int) error {
	if bitsPerSecond < 0 {
		return fmt.Errorf("a bandwidth of %d bit/s: use a positive one, or zero for the default", bitsPerSecond)
	}
	return nil
}

// SetLink changes the direction from one node to another.
func (n *Net) SetLink(from, to string, l Link) error {
	ends, err := find(n.members, []string{from, to})
	if err = errors.Join(err, l.check()); err == nil {
		n.links.SetLink(ends[0].ip, ends[1].ip, simlink.Link(l))
	}
	return err
}

// SetBandwidth changes a node's uplink and downlink, as [Config.Bandwidth] sets them.
func (n *Net) SetBandwidth(name string, bitsPerSecond int) error {
	members, err := find(n.members, []string{name})
	if err = errors.Join(err, checkBandwidth(bitsPerSecond)); err == nil {
		n.links.SetBandwidth(members[0].ip, bitsPerSecond)
	}
	return err
}

// Partition drops every packet between nodes of different groups, until Heal.
// The nodes in no group make one more group. Earlier cuts stay.
func (n *Net) Partition(groups ...[]string) error {
	var sides [][]netip.Addr
	placed := map[*Member]int{}
	for i, group := range groups {
		members, err := find(n.members, group)
		if err != nil {
			return err
		}
		var side []netip.Addr
		for _, m := range members {
			if other, ok := placed[m]; ok && other != i {
				return fmt.Errorf("%s is in two groups: name it once", m.name)
			}
			placed[m], side = i, append(side, m.ip)
		}
		if side != nil {
			sides = append(sides, side)
		}
	}
	var rest []netip.Addr
	for _, m := range n.members {
		if _, ok := placed[m]; !ok {
			rest = append(rest, m.ip)
		}
	}
	if rest != nil {
		sides = append(sides, rest)
	}
	if len(sides) < 2 {
		return errors.New("a partition needs two sides: name some of the nodes, but not all in one group")
	}
	n.links.Partition(sides...)
	return nil
}

// Cut drops every packet from one node to another, in that direction only, until Heal.
func (n *Net) Cut(from, to string) error {
	ends, err := find(n.members, []string{from, to})
	if err == nil {
		n.links.Cut(ends[0].ip, ends[1].ip)
	}
	return err
}

// Heal undoes every partition and cut. It restarts no node.
func (n *Net) Heal() { n.links.Heal() }

// Crash stops the named nodes without a goodbye: peers hear only silence, and
// queued messages are lost. Their disks are closed in good order, so this is
// no test of power loss. A node that is down stays down.
func (n *Net) Crash(names ...string) error {
	return n.each(names, (*Member).crash)
}

// Restart starts the named nodes again with the same identity and address,
// after crashing those that run. It does not wait for them to connect.
func (n *Net) Restart(ctx context.Context, names ...string) error {
	return n.each(names, func(m *Member) error {
		if err := m.crash(); err != nil {
			return err
		}
		return m.start(ctx)
	})
}

func (m *Member) crash() error {
	m.net.links.Crash(m.ip)
	return m.stop()
}
