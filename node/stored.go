package node

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"

	"github.com/foggara/foggara/internal/atomicfile"
	"github.com/foggara/foggara/internal/stored"
	"github.com/foggara/foggara/internal/text"
	"github.com/foggara/foggara/internal/tomlfile"
)

// formatVersion is the version of the home's layout and of each JSON file in it.
const formatVersion = 1

// Why a home's stored data is refused, and left untouched. Packages peerstore
// and cascade have the same two values.
var (
	// ErrNewerFormat means that a later release wrote it.
	ErrNewerFormat = stored.ErrNewerFormat
	// ErrDamaged means that it cannot be parsed or fails a check.
	ErrDamaged = stored.ErrDamaged
)

// versioned starts every JSON file in a home.
type versioned struct {
	Version int `json:"version"`
}

// readStored fills v from the file at path, and reports whether there is one.
func readStored(path string, v any, remedy string) (bool, error) {
	data, err := tomlfile.Read(path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	switch err := parseStored(data, v); {
	case errors.Is(err, ErrNewerFormat):
		return false, fmt.Errorf("%s: its %w: upgrade foggara", path, err)
	case err != nil:
		return false, fmt.Errorf("%s is %w (%s): %s", path, ErrDamaged, text.Clean(err.Error()), remedy)
	}
	return true, nil
}

// parseStored reads the version first, since a newer file may have any shape.
func parseStored(data []byte, v any) error {
	data, err := text.Decode(data)
	if err != nil {
		return err
	}
	var head versioned
	switch err := json.Unmarshal(data, &head); {
	case err != nil:
		return err
	case head.Version > formatVersion:
		return fmt.Errorf("%w (version %d, and this one reads %d)", ErrNewerFormat, head.Version, formatVersion)
	case head.Version < 1:
		return errors.New("it has no version")
	}
	return json.Unmarshal(data, v)
}

func writeStored(path string, v any) error {
	data, err := json.MarshalIndent(v, "", "  ")
	if err != nil {
		return err
	}
	return atomicfile.Write(path, append(data, '\n'), 0o600)
}
