package coded

import (
	"cmp"
	"fmt"

	"github.com/foggara/foggara/internal/codeword"
	"github.com/foggara/foggara/protocols/flow"
)

const (
	// DefaultMaxPayload is the size of the largest payload, unless a Config says otherwise.
	DefaultMaxPayload = 16 << 20
	// PayloadLimit is the most that a Config may allow.
	PayloadLimit = codeword.MaxSize
)

// Config holds a Service's settings. A zero field takes its default.
type Config struct {
	// Pacer paces the pieces. Share it with the node's other bulk traffic.
	Pacer *flow.Pacer
	// Budget bounds the pieces and the inbox, with the node's other traffic.
	Budget *flow.Budget
	// MaxPayload is the largest payload that this node sends, forwards or
	// receives (DefaultMaxPayload). Give every validator the same.
	MaxPayload int
	// InboxBytes bounds the messages that wait for Receive (64 MiB). One
	// message may exceed it.
	InboxBytes int
}

func (c Config) withDefaults() (Config, error) {
	if c.MaxPayload < 0 || c.MaxPayload > PayloadLimit {
		return c, fmt.Errorf("a coded payload cannot be limited to %d bytes: choose up to %d (128 MiB), or 0 for the default", c.MaxPayload, PayloadLimit)
	}
	if c.InboxBytes < 0 {
		return c, fmt.Errorf("the coded inbox cannot hold %d bytes: use 0 for the default", c.InboxBytes)
	}
	if c.Pacer == nil {
		c.Pacer = flow.NewPacer()
	}
	c.MaxPayload = cmp.Or(c.MaxPayload, DefaultMaxPayload)
	c.InboxBytes = cmp.Or(c.InboxBytes, 64<<20)
	return c, nil
}

// originBytes holds two of an origin's largest codewords, with their hashes.
func (c Config) originBytes() int { return max(c.MaxPayload, DefaultMaxPayload) / 2 * 9 }

// totalBytes leaves room for others while one origin takes all that it may.
func (c Config) totalBytes() int { return c.originBytes() / 3 * 4 }
