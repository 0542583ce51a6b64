package stored

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"

	"github.com/foggara/foggara/internal/atomicfile"
	"github.com/foggara/foggara/internal/text"
	"github.com/foggara/foggara/internal/tomlfile"
)

// jsonVersion is the version of each JSON file in a home.
const jsonVersion = 1

// Versioned is embedded in the type of a JSON file. WriteJSON fills it in.
type Versioned struct {
	Version int `json:"version"`
}

func (v *Versioned) stamp() { v.Version = jsonVersion }

// File is a pointer to a struct that embeds Versioned.
type File interface{ stamp() }

// ReadJSON fills file from path, and reports whether there is such a file. The
// remedy ends the error about a damaged one.
func ReadJSON(path string, file File, remedy string) (found bool, err error) {
	data, err := tomlfile.Read(path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	switch err := parseJSON(data, file); {
	case errors.Is(err, ErrNewerFormat):
		return false, fmt.Errorf("%s: its %w: upgrade foggara", path, err)
	case err != nil:
		return false, fmt.Errorf("%s is %w (%s): %s", path, ErrDamaged, text.Clean(err.Error()), remedy)
	}
	return true, nil
}

// parseJSON reads the version first, since a newer file may have any shape.
func parseJSON(data []byte, file File) error {
	data, err := text.Decode(data)
	if err != nil {
		return err
	}
	var head Versioned
	switch err := json.Unmarshal(data, &head); {
	case err != nil:
		return err
	case head.Version > jsonVersion:
		return fmt.Errorf("%w (version %d, and this one reads %d)", ErrNewerFormat, head.Version, jsonVersion)
	case head.Version < 1:
		return errors.New("it has no version")
	}
	return json.Unmarshal(data, file)
}

// WriteJSON replaces the file at path. An empty path, that of a node in memory, saves nothing.
func WriteJSON(path string, file File) error {
	file.stamp()
	data, err := json.MarshalIndent(file, "", "  ")
	if err != nil || path == "" {
		return err
	}
	return atomicfile.Write(path, append(data, '\n'), 0o600)
}
