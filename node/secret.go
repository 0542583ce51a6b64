package node

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/foggara/foggara/internal/atomicfile"
	"github.com/foggara/foggara/internal/secret"
	"github.com/foggara/foggara/internal/stored"
	"github.com/foggara/foggara/internal/text"
)

// privateMark follows the network's name in format.json, so that a release which
// knows no secrets refuses the home as another network's, and does not open it.
const privateMark = " (private)"

var (
	// ErrSecretRefused means that this node and a peer have no secret in common.
	ErrSecretRefused = secret.ErrRefused
	// ErrSecretLost means that a private home lacks its secret.
	ErrSecretLost = errors.New("the home belongs to a private network and has lost its secret")
)

// Secret admits a node to a private network. It prints as its ID.
type Secret struct{ key secret.Key }

// NewSecret returns a random Secret.
func NewSecret() Secret { return Secret{secret.New()} }

// ParseSecrets reads the contents of a file: 64 hex digits to a line.
func ParseSecrets(file []byte) ([]Secret, error) {
	keys, err := secret.Parse(file)
	return secretsOf(keys), err
}

// LoadSecrets reads a file of secrets.
func LoadSecrets(path string) ([]Secret, error) {
	file, err := text.ReadFile(path, secret.MaxFileSize)
	if err != nil {
		return nil, fmt.Errorf("cannot read the secret: %w", err)
	}
	secrets, err := ParseSecrets(file)
	if err != nil {
		return nil, fmt.Errorf("cannot use the secret in %s: %w", path, err)
	}
	return secrets, nil
}

// Save writes s to a new file that only its owner can read.
func (s Secret) Save(path string) error {
	keys, err := keysOf([]Secret{s})
	if err == nil {
		err = atomicfile.Create(path, secret.Marshal(keys), 0o600)
	}
	if errors.Is(err, fs.ErrExist) {
		return conflict(path + " already exists, and a secret is never overwritten: choose another name")
	}
	return err
}

// ID tells secrets apart, and gives nothing of one away.
func (s Secret) ID() string { return s.key.ID() }

// Format keeps the secret out of logs, whatever the verb.
func (s Secret) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, s.ID()) }

func secretsOf(keys []secret.Key) (secrets []Secret) {
	for _, k := range keys {
		secrets = append(secrets, Secret{k})
	}
	return secrets
}

// keysOf checks secrets, which may be none.
func keysOf(secrets []Secret) ([]secret.Key, error) {
	if len(secrets) == 0 {
		return nil, nil
	}
	var keys []secret.Key
	for _, s := range secrets {
		keys = append(keys, s.key)
	}
	return secret.Check(keys)
}

// Secrets returns those that the node accepts, or none in an open network.
func (n *Node) Secrets() []Secret {
	if n.guard == nil {
		return nil
	}
	return secretsOf(n.guard.Keys())
}

// SetSecrets replaces the secrets of a private node, also in its home. Peers that
// have proved none of the new ones are disconnected. Changing between open and
// private takes a restart.
func (n *Node) SetSecrets(secrets ...Secret) error {
	keys, err := keysOf(secrets)
	if err != nil {
		return err
	}
	if n.guard == nil || keys == nil {
		return errors.New("a running node cannot change between open and private: restart it")
	}
	n.home.recording.Lock()
	defer n.home.recording.Unlock()
	if err := n.home.writeSecrets(keys); err != nil {
		return err
	}
	n.guard.SetKeys(keys)
	return nil
}

// readSecrets takes those of Config, or else the home's.
func (n *Node) readSecrets() error {
	keys, _ := keysOf(n.cfg.Secrets) // checked by New
	held, err := n.home.Secrets()
	switch {
	case err != nil && (keys == nil || !errors.Is(err, ErrSecretLost)):
		return err
	case keys == nil:
		keys, _ = keysOf(held) // checked when they were read
	case n.network != nil && held != nil && !slices.ContainsFunc(held, func(s Secret) bool { return slices.Contains(keys, s.key) }):
		// A slip must not destroy the home's copy. A join tests the new ones first.
		return conflict(fmt.Sprintf("%s holds the secret %v, which is not among those given: give it too, as in a rotation, or remove the file", n.home.path(secretName), held[0]))
	}
	if keys != nil {
		n.guard = secret.NewGuard(keys)
	}
	n.warnings.set(secretName, n.home.modeWarning(secretName, "the secret"))
	return nil
}

// keepSecrets saves the secrets that the node has started with.
func (n *Node) keepSecrets() error {
	if n.guard == nil {
		return nil
	}
	return n.home.keepSecrets(n.guard.Keys())
}

// Secrets returns the home's, or none if it is open. The error is ErrSecretLost if
// the home is private and their file is missing.
func (h *Home) Secrets() ([]Secret, error) {
	if h.has(secretName) {
		return LoadSecrets(h.path(secretName))
	}
	f, err := h.readFormat()
	if err == nil && f.Private {
		err = fmt.Errorf("%w: restore %s", ErrSecretLost, h.path(secretName))
	}
	return nil, err
}

// ClearSecrets removes the home's secrets, so that its node is open to anybody.
// While it runs, the error is ErrHomeInUse.
func (h *Home) ClearSecrets() (err error) {
	if err := h.checkOwner(); err != nil {
		return err
	}
	_, lock, err := takeHome(h.dir)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, lock.release(err)) }()
	if err := os.Remove(h.path(secretName)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return h.markPrivate(false)
}

func (h *Home) keepSecrets(keys []secret.Key) error {
	if keys == nil || h.dir == "" {
		return nil
	}
	if err := h.writeSecrets(keys); err != nil {
		return err
	}
	return h.markPrivate(true)
}

// writeSecrets leaves alone a file that has them, which may be mounted read-only.
func (h *Home) writeSecrets(keys []secret.Key) error {
	if h.dir == "" || h.holds(keys) {
		return nil
	}
	if err := atomicfile.Write(h.path(secretName), secret.Marshal(keys), 0o600); err != nil {
		return fmt.Errorf("cannot save the secret: %w", err)
	}
	return nil
}

// holds reports whether the home has just these secrets, in any order.
func (h *Home) holds(keys []secret.Key) bool {
	held, _ := h.Secrets()
	return len(held) == len(keys) && !slices.ContainsFunc(held, func(s Secret) bool { return !slices.Contains(keys, s.key) })
}

// markPrivate records apart from the secret that there is one, also in a home that
// has no network yet.
func (h *Home) markPrivate(private bool) error {
	f, err := h.readFormat()
	if err != nil || f.Private == private {
		return err
	}
	if !private && f.network() == "" {
		return os.Remove(h.path(formatName))
	}
	if err := os.MkdirAll(h.path(dataName), 0o700); err != nil {
		return err
	}
	f.set(f.network(), private)
	return stored.WriteJSON(h.path(formatName), &f)
}

func (f *format) network() string {
	if f.Private {
		return strings.TrimSuffix(f.Network, privateMark)
	}
	return f.Network
}

func (f *format) set(network string, private bool) {
	if f.Network, f.Private = network, private; private {
		f.Network += privateMark
	}
}

func (c collector) collectSecrets(s series) {
	guard := c.node.guard
	if guard == nil {
		return
	}
	for id, count := range guard.Connections() {
		s.with("secret", id).gauge("secret_connections", "Connections that have proved the secret.", float64(count))
	}
	for reason, count := range guard.Refusals() {
		s.with("reason", reason).counter("secret_refusals_total", "Connections that did not prove a secret.", count)
	}
}
