package node

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"sort"
	"strings"

	"github.com/multiformats/go-multiaddr"
	"github.com/pelletier/go-toml/v2"

	"github.com/foggara/foggara/internal/text"
	"github.com/foggara/foggara/internal/tomlfile"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/cascade"
)

// maxNetworkLogs bounds the logs that one file can make a node open.
const maxNetworkLogs = 128

// Network is what all nodes of a network share: the contents of network.toml.
type Network struct {
	// Name alone identifies the network, like a chain ID.
	Name string
	// Bootstrap lists nodes to dial first. Each address ends in /p2p/ID.
	Bootstrap []multiaddr.Multiaddr
	// Validators is the set that a node starts with.
	Validators []peerstore.Validator
	// Logs are opened on every node that does not opt out. The fields that are a
	// node's own (From, RetainBytes, Verify) apply, but are no part of the file.
	Logs []cascade.LogConfig
}

type networkFile struct {
	Name       string           `toml:"name"`
	Bootstrap  []string         `toml:"bootstrap,multiline,omitempty"`
	Validators []validatorEntry `toml:"validators,omitempty"`
	Logs       []logEntry       `toml:"logs,omitempty"`
}

type validatorEntry struct {
	Key    string `toml:"key"`
	Name   string `toml:"name,omitempty"`
	Peer   string `toml:"peer,omitempty"`
	Weight uint64 `toml:"weight,omitempty"`
}

type logEntry struct {
	Name    string         `toml:"name"`
	Writers []string       `toml:"writers,multiline"`
	Shared  bool           `toml:"shared,omitempty"`
	Retired []retiredEntry `toml:"retired,omitempty"`
}

type retiredEntry struct {
	Writer string `toml:"writer"`
	LSN    *int64 `toml:"lsn"`
	Digest string `toml:"digest,omitempty"`
}

// LoadNetwork reads a network.toml. An error names the line and the remedy.
func LoadNetwork(path string) (*Network, error) {
	data, err := tomlfile.Read(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the network file: %w", err)
	}
	return parseNetwork(path, data)
}

// ParseNetwork is LoadNetwork for the file's contents.
func ParseNetwork(data []byte) (*Network, error) { return parseNetwork(networkName, data) }

func parseNetwork(name string, data []byte) (*Network, error) {
	var raw networkFile
	file, err := tomlfile.Decode(name, data, &raw)
	if err != nil {
		return nil, err
	}
	v := &values{file: file}
	n := &Network{Name: raw.Name, Bootstrap: parseList(v, "bootstrap", raw.Bootstrap, parseBootstrapAddr)}
	for i, e := range raw.Validators {
		n.Validators = append(n.Validators, e.parse(v, fmt.Sprint("validators.", i)))
	}
	for i, e := range raw.Logs {
		n.Logs = append(n.Logs, e.parse(v, fmt.Sprint("logs.", i)))
	}
	if v.err == nil {
		v.check(n.mistake())
	}
	if v.err != nil {
		return nil, v.err
	}
	return n, nil
}

func (e validatorEntry) parse(v *values, path string) peerstore.Validator {
	if e.Key == "" {
		v.check(path, errors.New(`this validator has no key: add key = "scheme:hex" to list its public key`))
	}
	out := peerstore.Validator{Name: e.Name, Weight: e.Weight, Key: parseOne(v, path+".key", e.Key, peerstore.ParseKey)}
	if e.Peer != "" {
		out.Peer = parseOne(v, path+".peer", e.Peer, parsePeerID)
	}
	return out
}

func (e logEntry) parse(v *values, path string) cascade.LogConfig {
	out := cascade.LogConfig{Name: e.Name, Shared: e.Shared, Writers: parseList(v, path+".writers", e.Writers, parsePeerID)}
	for i, r := range e.Retired {
		path := fmt.Sprint(path, ".retired.", i)
		retired := cascade.Retirement{Writer: parseOne(v, path+".writer", r.Writer, parsePeerID)}
		switch {
		case r.LSN == nil || *r.LSN < 0:
			v.check(path+".lsn", errors.New("a retired writer needs lsn, the last record that it may seal: write 0 or more"))
		case *r.LSN > 0:
			retired.LSN = uint64(*r.LSN)
			if retired.Digest.UnmarshalText([]byte(strings.TrimSpace(r.Digest))) != nil {
				v.check(path+".digest", errors.New("a retired writer needs digest, the log's digest at lsn: copy its 64 hex digits from the log's status"))
			}
		}
		out.Retired = append(out.Retired, retired)
	}
	return out
}

// mistake returns the first one in n, and its path in the file.
func (n *Network) mistake() (path string, err error) {
	if n.Name == "" {
		return "name", errors.New(`the network has no name: put name = "..." on the first line`)
	}
	if err := checkNetworkName(n.Name); err != nil {
		return "name", err
	}
	if err := checkBootstrap(n.Bootstrap); err != nil {
		return "bootstrap", err
	}
	if err := peerstore.CheckValidators(n.Validators); err != nil {
		return fmt.Sprint("validators.", firstBadValidator(n.Validators)), err
	}
	if len(n.Logs) > maxNetworkLogs {
		return fmt.Sprint("logs.", maxNetworkLogs), fmt.Errorf("there are %d logs: list at most %d", len(n.Logs), maxNetworkLogs)
	}
	seen := map[string]bool{}
	for i, l := range n.Logs {
		err := l.Check()
		if err == nil && seen[l.Name] {
			err = fmt.Errorf("log %q is listed twice: remove one", l.Name)
		}
		if err != nil {
			return fmt.Sprint("logs.", i), err
		}
		seen[l.Name] = true
	}
	return "", nil
}

// firstBadValidator is the validator with which the set stops being valid.
func firstBadValidator(set []peerstore.Validator) int {
	return sort.Search(len(set), func(i int) bool { return peerstore.CheckValidators(set[:i+1]) != nil })
}

// checkNetworkName refuses what would make two names look the same and differ.
func checkNetworkName(name string) error {
	if len(name) > peerstore.MaxNetworkSize || name != text.Clean(name) || name != strings.TrimSpace(name) {
		return fmt.Errorf("the network name %.70q is not usable: write at most %d printable bytes, with no space at either end", name, peerstore.MaxNetworkSize)
	}
	return nil
}

func checkBootstrap(addrs []multiaddr.Multiaddr) error {
	if len(addrs) > maxBootstrap {
		return fmt.Errorf("there are %d bootstrap addresses: list at most %d", len(addrs), maxBootstrap)
	}
	return checkEach(addrs, checkPeerAddr)
}

// Marshal returns n as a network.toml, or the first mistake in it.
func (n *Network) Marshal() ([]byte, error) {
	if _, err := n.mistake(); err != nil {
		return nil, err
	}
	return toml.Marshal(n.file())
}

// Fingerprint is a hash for people to compare. It covers what Marshal writes, so
// comments, layout and line ends do not change it.
func (n *Network) Fingerprint() string {
	f := n.file()
	sum := sha256.New()
	// Not the TOML, whose layout a library's next version may change.
	line := func(fields ...any) {
		for _, field := range fields {
			s := fmt.Sprint(field)
			_, _ = fmt.Fprintf(sum, "%d:%s", len(s), s)
		}
		sum.Write([]byte{'\n'})
	}
	line("name", f.Name)
	for _, addr := range f.Bootstrap {
		line("bootstrap", addr)
	}
	for _, v := range f.Validators {
		line("validator", v.Key, v.Name, v.Peer)
		if v.Weight != 0 {
			line("weight", v.Weight)
		}
	}
	for _, l := range f.Logs {
		line("log", l.Name, l.Shared, strings.Join(l.Writers, ","))
		for _, r := range l.Retired {
			line("retired", r.Writer, *r.LSN, r.Digest)
		}
	}
	return fmt.Sprintf("%x", sum.Sum(nil)[:16])
}

func (n *Network) file() networkFile {
	f := networkFile{Name: n.Name, Bootstrap: stringsOf(n.Bootstrap)}
	for _, v := range n.Validators {
		f.Validators = append(f.Validators, validatorEntry{v.Key.String(), v.Name, v.Peer.String(), v.Weight})
	}
	for _, l := range n.Logs {
		e := logEntry{Name: l.Name, Shared: l.Shared, Writers: stringsOf(l.Writers)}
		for _, r := range l.Retired {
			retired := retiredEntry{Writer: r.Writer.String(), LSN: new(int64(r.LSN))}
			if r.LSN > 0 {
				retired.Digest = r.Digest.String()
			}
			e.Retired = append(e.Retired, retired)
		}
		f.Logs = append(f.Logs, e)
	}
	return f
}

func (n *Network) clone() *Network {
	c := &Network{n.Name, slices.Clone(n.Bootstrap), slices.Clone(n.Validators), slices.Clone(n.Logs)}
	for i, l := range c.Logs {
		c.Logs[i].Writers, c.Logs[i].Retired = slices.Clone(l.Writers), slices.Clone(l.Retired)
	}
	return c
}
