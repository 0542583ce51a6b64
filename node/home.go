package node

import (
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"sync"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"

	"github.com/foggara/foggara/internal/atomicfile"
	"github.com/foggara/foggara/internal/stored"
	"github.com/foggara/foggara/internal/tomlfile"
	"github.com/foggara/foggara/node/internal/control"
	"github.com/foggara/foggara/peerstore/keyfile"
)

// What a home holds.
const (
	keyName      = "node.key"
	networkName  = "network.toml"
	configName   = "config.toml"
	claimName    = "binding.json"
	secretName   = "secret"
	lockName     = "lock"
	dataName     = "data"
	formatName   = "data/format.json"
	peersName    = "data/peers.json"
	bansName     = "data/bans.json"
	topicsName   = control.TopicsFile
	identityName = "data/identity"
	logsName     = "data/logs"
)

var (
	// ErrNoHome means that a directory holds no node key.
	ErrNoHome = errors.New("no node key")
	// ErrHomeInUse means that a running node holds the home's lock.
	ErrHomeInUse = errors.New("already in use by a running node")
	// ErrNoNetwork means that a node has not been told which network it is on.
	ErrNoNetwork = errors.New("no network")

	// ErrNewerFormat means that a later release wrote a file of the home, which
	// is left untouched. Packages peerstore and cascade have the same value.
	ErrNewerFormat = stored.ErrNewerFormat
	// ErrDamaged is the same for a file that cannot be parsed or fails a check.
	ErrDamaged = stored.ErrDamaged
)

// Home is a home directory, for use without a running node. It holds no lock
// between calls and needs no Close.
type Home struct {
	dir string // empty for a node that keeps everything in memory
	key crypto.PrivKey
	id  peer.ID

	recording sync.Mutex // of the files held
}

// OpenHome opens an existing home, also while its node runs.
func OpenHome(dir string) (*Home, error) {
	h, err := inspectHome(dir)
	if err != nil {
		return nil, err
	}
	if h.key == nil {
		return nil, fmt.Errorf("%w in %s: initialise the home, or name another", ErrNoHome, dir)
	}
	return h, nil
}

// inspectHome reads what dir holds so far, and writes nothing.
func inspectHome(dir string) (*Home, error) {
	if dir == "" {
		return nil, errors.New("the home directory's name is empty: name one")
	}
	if info, err := os.Stat(dir); err == nil && !info.IsDir() {
		return nil, fmt.Errorf("the home %s is a file: name a directory", dir)
	}
	if target, err := os.Readlink(dir); err == nil {
		if _, err := os.Stat(dir); err != nil {
			return nil, fmt.Errorf("the home %s is a link to %s, which cannot be reached: mount its disk, or mend the link", dir, target)
		}
	}
	h := &Home{dir: dir}
	if _, err := h.readFormat(); err != nil {
		return nil, err
	}
	if !h.has(keyName) {
		return h, nil
	}
	key, err := keyfile.LoadNodeKey(h.path(keyName))
	if err != nil {
		return nil, fmt.Errorf("cannot use the node key (restore it from a backup): %w", err)
	}
	return h, h.useKey(key)
}

// Dir returns the directory.
func (h *Home) Dir() string { return h.dir }

// ID returns the peer ID of the home's node, which a binding names.
func (h *Home) ID() peer.ID { return h.id }

// Network reads network.toml. Without one the error is ErrNoNetwork.
func (h *Home) Network() (*Network, error) {
	network, _, err := h.readNetwork()
	return network, err
}

// readNetwork also returns the file as it was written.
func (h *Home) readNetwork() (network *Network, description []byte, err error) {
	path := h.path(networkName)
	if !h.has(networkName) {
		return nil, nil, fmt.Errorf("%w: %s does not exist; put the network's file there, or join through any member", ErrNoNetwork, path)
	}
	if description, err = tomlfile.Read(path); err != nil {
		return nil, nil, fmt.Errorf("cannot read the network file: %w", err)
	}
	network, err = parseNetwork(path, description)
	return network, description, err
}

// Listen returns the listen addresses in config.toml, if any.
func (h *Home) Listen() ([]multiaddr.Multiaddr, error) {
	s, err := h.settings()
	if err != nil {
		return nil, err
	}
	return s.Listen, nil
}

// path is empty for a node in memory, which is how stores are told so.
func (h *Home) path(name string) string {
	if h.dir == "" {
		return ""
	}
	return filepath.Join(h.dir, filepath.FromSlash(name))
}

// has counts a dangling link and an unreadable file as there, so that the
// reader reports them and nothing takes their place.
func (h *Home) has(name string) bool {
	if h.dir == "" {
		return false
	}
	_, err := os.Lstat(h.path(name))
	return !errors.Is(err, fs.ErrNotExist)
}

func (h *Home) useKey(key crypto.PrivKey) error {
	if h.key != nil && !h.key.Equals(key) {
		return h.differs(keyName)
	}
	id, err := peer.IDFromPrivateKey(key)
	h.key, h.id = key, id
	return err
}

// conflict is a refusal to overwrite.
type conflict string

func (c conflict) Error() string        { return string(c) }
func (c conflict) Is(target error) bool { return target == fs.ErrExist }

func (h *Home) differs(name string) error {
	return conflict(h.path(name) + " already exists with other contents and is never overwritten: change or move it yourself, or use another home")
}

// saveKey writes the key, first making one if there is none.
func (h *Home) saveKey() error {
	if h.key == nil {
		key, _, err := crypto.GenerateKeyPair(crypto.Ed25519, 0)
		if err != nil {
			return err
		}
		if err := h.useKey(key); err != nil {
			return err
		}
	}
	raw, err := crypto.MarshalPrivateKey(h.key)
	if err != nil {
		return err
	}
	return h.create(keyName, []byte(base64.StdEncoding.EncodeToString(raw)+"\n"), 0o600)
}

// create writes a file unless it is there.
func (h *Home) create(name string, data []byte, perm fs.FileMode) error {
	if h.dir == "" || h.has(name) {
		return nil
	}
	return atomicfile.Create(h.path(name), data, perm)
}

// modeWarning is no error, since mounted secrets often have a wider mode.
func (h *Home) modeWarning(name, what string) string {
	info, err := os.Stat(h.path(name))
	if err != nil || runtime.GOOS == "windows" || info.Mode().Perm()&0o007 == 0 {
		return ""
	}
	return fmt.Sprintf("other users can read %s: run chmod 600 %s", what, h.path(name))
}
