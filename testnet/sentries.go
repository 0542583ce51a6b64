package testnet

import (
	"fmt"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"
)

// maxSentries bounds the sentries of one validator.
const maxSentries = 8

// SentryNames returns the names of a validator's sentries: s2-0, s2-1, ... for v2.
func SentryNames(validator string, count int) []string {
	var names []string
	for i := range min(count, maxSentries) {
		names = append(names, sentryName(validator, i))
	}
	return names
}

func sentryName(validator string, i int) string {
	return fmt.Sprintf("s%s-%d", validator[min(1, len(validator)):], i)
}

// addSentries hides the named validators, or all if none is named, behind new members.
func addSentries(members []*Member, count int, names []string) ([]*Member, error) {
	hidden, err := find(members, names)
	if names == nil {
		hidden = slices.DeleteFunc(slices.Clone(members), func(m *Member) bool { return m.key.IsZero() })
	}
	switch {
	case err != nil:
		return nil, err
	case count < 0 || count > maxSentries || len(members)+count*len(hidden) > MaxNodes:
		return nil, fmt.Errorf("%d sentries for each validator: ask for up to %d, and at most %d nodes", count, maxSentries, MaxNodes)
	case slices.ContainsFunc(hidden, func(m *Member) bool { return m.key.IsZero() }):
		return nil, fmt.Errorf("%v has a follower: hide only validators", names)
	}
	for _, validator := range members {
		for i := 0; i < count && slices.Contains(hidden, validator); i++ {
			sentry, err := newMember(sentryName(validator.name, i))
			if err != nil {
				return nil, err
			}
			sentry.serves, validator.sentries = validator, append(validator.sentries, sentry)
			members = append(members, sentry)
		}
	}
	return members, nil
}

// Sentries returns the member's sentries, if it is a hidden validator.
func (m *Member) Sentries() []*Member { return slices.Clone(m.sentries) }

func (m *Member) served() []peer.ID {
	if m.serves == nil {
		return nil
	}
	return []peer.ID{m.serves.id}
}

func (m *Member) sentryAddrs() (addrs []multiaddr.Multiaddr) {
	for _, sentry := range m.sentries {
		addrs = append(addrs, sentry.Addr())
	}
	return addrs
}

// through is the address of a hidden node behind a sentry's.
func through(sentry multiaddr.Multiaddr, id peer.ID) multiaddr.Multiaddr {
	return withID(sentry.Encapsulate(multiaddr.StringCast("/p2p-circuit")), id)
}

// bootstrapMembers are the first that can be dialled.
func bootstrapMembers(members []*Member) []*Member {
	open := slices.DeleteFunc(slices.Clone(members), func(m *Member) bool { return m.sentries != nil })
	return open[:min(len(open), BootstrapNodes)]
}
