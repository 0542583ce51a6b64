package node

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/foggara/foggara/internal/stored"
)

// ErrIncomplete means that a file which the home once held is missing or empty.
// Restore it, or accept the loss with InitOptions.AcceptMissing.
var ErrIncomplete = errors.New("the home is incomplete")

// homeFile is one thing that a home may hold.
type homeFile struct {
	name string
	dir  bool
	// loss is what the node would go without. It is empty where the node notices
	// by other means, or loses nothing.
	loss string
	// hint marks what the node learns again, so that its loss is only logged.
	hint bool
}

// homeFiles has each directory before what it holds.
var homeFiles = []homeFile{
	{name: lockName},
	{name: keyName},
	{name: networkName},
	{name: secretName},
	{name: configName, loss: "its settings"},
	{name: claimName, loss: "its validator"},
	{name: dataName, dir: true},
	{name: formatName},
	{name: identityName, loss: "revocations, and a validator set given at run time"},
	{name: logsName, dir: true, loss: "its logs"},
	{name: bansName, loss: "its bans"},
	{name: peersName, loss: "the peers that it remembered", hint: true},
	{name: topicsName, loss: "its topics, until each is used again", hint: true},
}

// format marks the data directory with its version and its network.
type format struct {
	stored.Versioned
	Network string `json:"network"`
	// Private says that the home has a secret. Network then ends in privateMark.
	Private bool `json:"private,omitempty"`
	// Held is the files that the home has had, so that losing one does not look
	// like never having had it.
	Held []string `json:"held,omitempty"`
}

func (h *Home) readFormat() (format, error) {
	var f format
	_, err := stored.ReadJSON(h.path(formatName), &f, "restore it from a backup")
	return f, err
}

// prepareData makes the data directory, or checks that it is this network's.
func (h *Home) prepareData(network string) error {
	if h.dir == "" {
		return nil
	}
	f, err := h.readFormat()
	switch {
	case err != nil:
		return err
	case f.Private && f.network() == "": // it got its secret before its network
	case f.Version != 0 && f.network() != network:
		return fmt.Errorf("%s holds the data of network %q, and this node is on %q: move it away, or use another home",
			h.path(dataName), f.network(), network)
	case f.Version != 0:
		return nil
	case h.has(identityName), h.has(logsName):
		log.Warnf("%s is missing, and is made anew", h.path(formatName))
	case h.has(claimName):
		log.Infof("%s is new: the node starts without stored logs", h.path(dataName))
	}
	if err := os.MkdirAll(h.path(dataName), 0o700); err != nil {
		return err
	}
	f.set(network, f.Private)
	return stored.WriteJSON(h.path(formatName), &f)
}

// used reports whether the home holds anything that belongs to one peer ID.
func (h *Home) used() bool {
	return slices.ContainsFunc([]string{claimName, formatName, identityName, logsName}, h.has)
}

// checkReadable refuses a file that is there and cannot be read, since the node
// would take it for absent, or write over the link to it.
func (h *Home) checkReadable() error {
	for _, file := range homeFiles {
		if !h.has(file.name) {
			continue
		}
		path := h.path(file.name)
		info, err := os.Stat(path)
		switch target, notLink := os.Readlink(path); {
		case err != nil && notLink == nil:
			return fmt.Errorf("%s is a link to %s, which cannot be reached (%w): mount its disk, or mend the link", path, target, errors.Unwrap(err))
		case err != nil:
			return err
		case file.dir && !info.IsDir():
			return fmt.Errorf("%s is not a directory: restore it", path)
		case !file.dir && !info.Mode().IsRegular():
			return fmt.Errorf("%s is not a file: restore it", path)
		}
		f, err := os.Open(path)
		if err != nil {
			return fmt.Errorf("%w: check who owns it", err)
		}
		_ = f.Close()
	}
	return nil
}

// lacks reports whether a file is missing or empty. A link that leads nowhere is neither.
func (h *Home) lacks(file homeFile) bool {
	info, err := os.Stat(h.path(file.name))
	return !h.has(file.name) || err == nil && !file.dir && info.Size() == 0
}

// checkComplete refuses a home that has lost a file, other than one that the
// caller is about to replace.
func (h *Home) checkComplete(replaced ...string) error {
	f, err := h.readFormat()
	if err != nil {
		return err
	}
	for _, file := range homeFiles {
		if !slices.Contains(f.Held, file.name) || !h.lacks(file) || slices.Contains(replaced, file.name) {
			continue
		}
		if !file.hint {
			return fmt.Errorf("%w: %s is missing or empty, and the node would lose %s: restore it, or accept its loss", ErrIncomplete, h.path(file.name), file.loss)
		}
		log.Warnf("%s is missing or empty: the node goes on without %s", h.path(file.name), file.loss)
	}
	return nil
}

// checkKept is checkComplete for one file.
func (h *Home) checkKept(name string) error {
	var others []string
	for _, file := range homeFiles {
		if file.name != name {
			others = append(others, file.name)
		}
	}
	return h.checkComplete(others...)
}

// recordHeld notes the files that the home has gained. It drops a lost hint, and
// with forget any lost file.
func (h *Home) recordHeld(forget bool) error {
	h.recording.Lock()
	defer h.recording.Unlock()
	f, err := h.readFormat()
	if err != nil || f.Version == 0 {
		return err
	}
	var held []string
	for _, file := range homeFiles {
		if file.loss != "" && (!h.lacks(file) || !forget && !file.hint && slices.Contains(f.Held, file.name)) {
			held = append(held, file.name)
		}
	}
	if slices.Equal(held, f.Held) {
		return nil
	}
	f.Held = held
	return stored.WriteJSON(h.path(formatName), &f)
}

// absent returns the paths that the home lacks, its directory last.
func (h *Home) absent() (paths []string) {
	for _, file := range slices.Backward(homeFiles) {
		if !h.has(file.name) {
			paths = append(paths, h.path(file.name))
		}
	}
	if _, err := os.Lstat(h.dir); errors.Is(err, fs.ErrNotExist) {
		paths = append(paths, h.dir)
	}
	return paths
}
