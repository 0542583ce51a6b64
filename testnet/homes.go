package testnet

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"

	"github.com/foggara/foggara/node"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/peerstore/keyfile"
)

// validatorKeyFile is where a validator's home keeps its private key.
const validatorKeyFile = "validator.key"

// Layout says which homes Init writes.
type Layout struct {
	Validators, Followers int
	// Sentries hides each validator behind so many more nodes, which come last.
	Sentries int
	// Hosts are IP addresses or DNS names, each with an optional :port. The
	// nodes are dealt out to them in turn, validators first, from port 4747 up.
	// Without hosts, the nodes get free ports on 127.0.0.1.
	Hosts []string
}

// Home describes a home that Init wrote.
type Home struct {
	Name, Dir string
	ID        peer.ID
	// Key is zero for a follower.
	Key peerstore.Key
	// Addrs are where others reach the node, QUIC first. Each ends in /p2p/ID.
	Addrs []multiaddr.Multiaddr
}

// Init writes a home for each node under dir, ready for a daemon or for
// [Config.Dir]. A validator's home has a signed binding, and its private key in
// validator.key. If dir already has a home, the error matches fs.ErrExist.
func Init(dir string, layout Layout) ([]Home, error) {
	return initHomes(Config{Dir: dir, Validators: layout.Validators, Followers: layout.Followers, Sentries: layout.Sentries}, layout.Hosts)
}

// Size counts the homes in dir. Both counts are zero if it holds no testnet.
func Size(dir string) (validators, followers int) {
	count := func(prefix string) (n int) {
		for ; dir != ""; n++ {
			if _, err := os.Stat(filepath.Join(dir, fmt.Sprint(prefix, n))); err != nil {
				break
			}
		}
		return n
	}
	return count("v"), count("f")
}

var homeName = regexp.MustCompile(`^([vf]|s[0-9]+-)[0-9]+$`)

func initHomes(cfg Config, hosts []string) ([]Home, error) {
	dir := cfg.Dir
	members, err := generate(cfg)
	if err != nil {
		return nil, err
	}
	places, err := assign(hosts, len(members))
	if err != nil {
		return nil, err
	}
	homes := make([]Home, len(members))
	for i, m := range members {
		homes[i] = Home{Name: m.name, Dir: filepath.Join(dir, m.name), ID: m.id, Key: m.key}
		for _, addr := range places[i].addrs(places[i].host) {
			homes[i].Addrs = append(homes[i].Addrs, withID(addr, m.id))
		}
	}
	network, err := newNetwork(members, cfg.Set)
	if err != nil {
		return nil, err
	}
	addrsOf := func(some []*Member) (addrs []multiaddr.Multiaddr) {
		for _, m := range some {
			addrs = append(addrs, homes[slices.Index(members, m)].Addrs...)
		}
		return addrs
	}
	network.Bootstrap = addrsOf(bootstrapMembers(members))
	for i, m := range members {
		if m.sentries != nil {
			homes[i].Addrs = nil
		}
		for _, sentry := range addrsOf(m.sentries) {
			homes[i].Addrs = append(homes[i].Addrs, through(sentry, m.id))
		}
	}

	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("cannot make the testnet's directory (name another): %w", err)
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(entries, func(e fs.DirEntry) bool { return homeName.MatchString(e.Name()) }); i >= 0 {
		return nil, fmt.Errorf("%s: %w, and keys are never overwritten: name another directory", filepath.Join(dir, entries[i].Name()), fs.ErrExist)
	}
	// The homes appear only once all are written, so a failure leaves no half testnet.
	staging, err := os.MkdirTemp(dir, ".init-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(staging)
	for i, m := range members {
		if err := m.writeHome(filepath.Join(staging, m.name), places[i], network, addrsOf(m.sentries)); err != nil {
			return nil, fmt.Errorf("%s: %w", m.name, err)
		}
	}
	for _, h := range homes {
		if err := os.Rename(filepath.Join(staging, h.Name), h.Dir); err != nil {
			return nil, err
		}
	}
	return homes, nil
}

func (m *Member) writeHome(dir string, p place, network *node.Network, sentries []multiaddr.Multiaddr) error {
	options := node.InitOptions{Network: network, NodeKey: m.nodeKey, Listen: p.addrs(p.bind), Sentries: sentries, Serve: m.served()}
	if !p.loopback() && sentries == nil {
		options.Announce = p.addrs(p.host)
	}
	home, err := node.InitHome(dir, options)
	if err != nil || m.binding == nil {
		return err
	}
	return errors.Join(keyfile.Save(filepath.Join(dir, validatorKeyFile), m.private), home.SetBinding(m.binding))
}

// openHomes returns the members that cfg.Dir holds, after writing them if it has none.
func openHomes(cfg Config) ([]*Member, *node.Network, error) {
	validators, followers := Size(cfg.Dir)
	switch {
	case validators == 0:
		validators, followers = cfg.Validators, cfg.Followers
		if _, err := initHomes(cfg, nil); err != nil {
			return nil, nil, err
		}
	case (cfg.Validators != 0 || cfg.Followers != 0) && (cfg.Validators != validators || cfg.Followers != followers):
		return nil, nil, fmt.Errorf("%s holds %d validators and %d followers: ask for those numbers or none, or name another directory", cfg.Dir, validators, followers)
	}
	var members []*Member
	var network *node.Network
	for _, name := range Names(validators, followers) {
		members = append(members, &Member{name: name})
	}
	for _, validator := range members[:validators] {
		for _, name := range SentryNames(validator.name, maxSentries) {
			if _, err := os.Stat(filepath.Join(cfg.Dir, name)); err == nil {
				sentry := &Member{name: name, serves: validator}
				members, validator.sentries = append(members, sentry), append(validator.sentries, sentry)
			}
		}
	}
	for _, m := range members {
		m.home = filepath.Join(cfg.Dir, m.name)
		home, err := node.OpenHome(m.home)
		if err == nil && network == nil {
			network, err = home.Network()
		}
		if err == nil {
			err = m.readHome(home)
		}
		if err != nil {
			return nil, nil, err
		}
	}
	return members, network, nil
}

var loopbackQUIC = regexp.MustCompile(`^/ip4/127\.0\.0\.1/udp/[1-9][0-9]*/quic-v1$`)

func (m *Member) readHome(home *node.Home) (err error) {
	m.id = home.ID()
	if m.key, err = home.Validator(); err != nil {
		return err
	}
	file, err := keyfile.Load(filepath.Join(m.home, validatorKeyFile), "")
	if err == nil && file.Key == m.key {
		m.private = file.Private
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	listen, err := home.Listen()
	if err != nil {
		return err
	}
	// Homes for other machines would have the nodes dial those machines.
	i := slices.IndexFunc(listen, func(a multiaddr.Multiaddr) bool { return loopbackQUIC.MatchString(a.String()) })
	if i < 0 {
		return fmt.Errorf("%s has no QUIC port on 127.0.0.1, as if written for another host: start the node there, or name another directory", m.home)
	}
	m.listen = listen[i]
	return nil
}
