package setfile

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/foggara/foggara/internal/tomlfile"
	"github.com/foggara/foggara/peerstore"
)

// parseTOML reads the name and the [[validators]] of a network.toml, and ignores the rest.
func parseTOML(data []byte) (*contents, error) {
	var file struct {
		Name       any              `toml:"name"`
		Validators []map[string]any `toml:"validators"`
	}
	if err := tomlfile.Check("TOML", data); err != nil {
		return nil, malformed("%w", err)
	}
	if err := toml.Unmarshal(data, &file); err != nil {
		if decode, ok := errors.AsType[*toml.DecodeError](err); ok {
			line, _ := decode.Position()
			return nil, malformed("line %d is not valid TOML, or is not part of a [[validators]] table", line)
		}
		return nil, malformed("it is not valid TOML with [[validators]] tables")
	}
	if len(file.Validators) > peerstore.MaxValidators {
		return nil, errTooMany
	}
	found := &contents{entries: make([]entry, len(file.Validators))}
	found.network, _ = file.Name.(string)
	for i, table := range file.Validators {
		e := &found.entries[i]
		e.place = fmt.Sprint("validator ", i+1)
		for _, field := range slices.Sorted(maps.Keys(table)) {
			if err := e.setField(field, table[field]); err != nil {
				return nil, malformed("%s: %w", e.place, err)
			}
		}
	}
	return found, nil
}

// setField refuses an unknown field, since a misspelt "peer" would drop a pin.
func (e *entry) setField(field string, value any) (err error) {
	s, isText := value.(string)
	switch name := strings.ToLower(field); {
	case name == "weight":
		e.power = fmt.Sprint(value)
	case name != "name" && name != "key" && name != "peer":
		return fmt.Errorf("unknown field %.40q: the fields are key, name, peer and weight", field)
	case !isText:
		return fmt.Errorf("want key, name and peer as strings, and %.40q is not one", field)
	case name == "name":
		e.Name = s
	case name == "peer":
		e.Peer, err = parsePin(s)
	default:
		if e.Key, err = peerstore.ParseKey(s); err != nil {
			return errors.New("its key is not a usable public key written as scheme:hex")
		}
	}
	return err
}
