package node

import (
	"errors"
	"fmt"
	"slices"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"
	"github.com/pelletier/go-toml/v2"
)

// InitOptions says what InitHome writes. All of it is optional.
type InitOptions struct {
	// Network becomes network.toml. Without it, none is written.
	Network *Network
	// NodeKey becomes node.key. The default is a new Ed25519 key.
	NodeKey crypto.PrivKey
	// Secrets make the home private; see Config.
	Secrets []Secret
	// Listen goes into config.toml. The default is QUIC and TCP on every IPv4
	// interface, on DefaultPort if that is free and else on any free port.
	Listen []multiaddr.Multiaddr
	// Announce, Bootstrap, Sentries and Serve go into config.toml; see Config.
	Announce, Bootstrap, Sentries []multiaddr.Multiaddr
	Serve                         []peer.ID
	// AcceptMissing lets the node go on without the files that its home has lost,
	// for which New returns ErrIncomplete.
	AcceptMissing bool
}

// InitHome makes a home, or adds the files that it lacks. It never overwrites:
// if an option differs from what the home holds, it writes nothing and the error
// matches fs.ErrExist.
func InitHome(dir string, opts InitOptions) (_ *Home, err error) {
	addrs := Config{Listen: opts.Listen, Announce: opts.Announce, Bootstrap: opts.Bootstrap, Sentries: opts.Sentries, Serve: opts.Serve, Secrets: opts.Secrets}
	if err := addrs.check(); err != nil {
		return nil, err
	}
	var description []byte
	if opts.Network != nil {
		var err error
		if description, err = opts.Network.Marshal(); err != nil {
			return nil, err
		}
	}
	h, err := inspectHome(dir)
	if err != nil {
		return nil, err
	}
	if err := h.agreesWith(opts); err != nil {
		return nil, err
	}
	keys, _ := keysOf(opts.Secrets) // checked above
	if !opts.AcceptMissing && h.has(keyName) && h.has(configName) && (opts.Network == nil || h.has(networkName)) && (keys == nil || h.has(secretName)) {
		return h, nil
	}
	h, lock, err := takeHome(dir)
	if err != nil {
		return nil, err
	}
	defer func() { _ = lock.release(err) }()
	if err := h.agreesWith(opts); err != nil {
		return nil, err
	}
	if len(addrs.Listen) == 0 && !h.has(configName) {
		if addrs.Listen, err = freeListenAddrs(); err != nil {
			return nil, err
		}
	}
	err = errors.Join(h.saveKey(), h.saveConfig(addrs))
	if err == nil {
		err = h.keepSecrets(keys)
	}
	if err == nil && description != nil {
		err = h.create(networkName, description, 0o644)
	}
	if err == nil && opts.AcceptMissing {
		err = h.recordHeld(true)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot write the home: %w", err)
	}
	return h, nil
}

func (h *Home) agreesWith(opts InitOptions) error {
	if opts.NodeKey != nil {
		if err := h.useKey(opts.NodeKey); err != nil {
			return err
		}
	}
	if opts.Network != nil && h.has(networkName) {
		if held, err := h.Network(); err != nil || held.Fingerprint() != opts.Network.Fingerprint() {
			return h.differs(networkName)
		}
	}
	if keys, _ := keysOf(opts.Secrets); keys != nil && h.has(secretName) && !h.holds(keys) {
		return h.differs(secretName)
	}
	if !h.has(configName) {
		return nil
	}
	held, err := h.settings()
	if err != nil {
		return err
	}
	same := func(asked, held []multiaddr.Multiaddr) bool {
		return len(asked) == 0 || slices.EqualFunc(asked, held, multiaddr.Multiaddr.Equal)
	}
	if !same(opts.Listen, held.Listen) || !same(opts.Announce, held.Announce) || !same(opts.Bootstrap, held.Bootstrap) ||
		!same(opts.Sentries, held.Sentries) || len(opts.Serve) > 0 && !slices.Equal(opts.Serve, held.Serve) {
		return h.differs(configName)
	}
	return nil
}

type relayTable struct {
	Serve []string `toml:"serve"`
}

// saveConfig writes a first config.toml with cfg's addresses. Unless it is a sentry's it
// opens no table, so that both keys and tables can be added at its end.
func (h *Home) saveConfig(cfg Config) error {
	var relay *relayTable
	if len(cfg.Serve) > 0 {
		relay = &relayTable{stringsOf(cfg.Serve)}
	}
	data, err := toml.Marshal(struct {
		Listen    []string    `toml:"listen,multiline"`
		Announce  []string    `toml:"announce,multiline,omitempty"`
		Bootstrap []string    `toml:"bootstrap,multiline,omitempty"`
		Sentries  []string    `toml:"sentries,multiline,omitempty"`
		Relay     *relayTable `toml:"relay,omitempty"`
	}{stringsOf(cfg.Listen), stringsOf(cfg.Announce), stringsOf(cfg.Bootstrap), stringsOf(cfg.Sentries), relay})
	if err != nil {
		return err
	}
	const header = "# This node's own settings. docs/configuration.md lists them all.\n"
	return h.create(configName, append([]byte(header), data...), 0o600)
}
