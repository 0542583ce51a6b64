package node

import (
	"strconv"

	"github.com/foggara/foggara/internal/tomlfile"
)

// values converts what a TOML file holds, and keeps the first mistake.
type values struct {
	file *tomlfile.File
	err  error
}

// check notes err, if any, as a mistake at path.
func (v *values) check(path string, err error) {
	if err != nil && v.err == nil {
		v.err = v.file.Errorf(path, "%w", err)
	}
}

func parseOne[T any](v *values, path, s string, parse func(string) (T, error)) T {
	out, err := parse(s)
	v.check(path, err)
	return out
}

func parseList[T any](v *values, path string, list []string, parse func(string) (T, error)) []T {
	var out []T
	for i, s := range list {
		out = append(out, parseOne(v, path+"."+strconv.Itoa(i), s, parse))
	}
	return out
}
