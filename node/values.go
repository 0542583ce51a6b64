package node

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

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

// scalar is a value that may be written with quotes or without.
type scalar struct {
	text string
	set  bool
}

func (s *scalar) UnmarshalText(text []byte) error {
	s.text, s.set = strings.Join(strings.Fields(string(text)), " "), true
	return nil
}

// count reads a number from least to most; 0 when it is left out.
func (v *values) count(path string, n *int64, least, most int64) int {
	if n == nil {
		return 0
	}
	if *n < least || *n > most {
		v.check(path, fmt.Errorf("%s is %d: write a number from %d to %d", path, *n, least, most))
	}
	return int(*n)
}

// duration reads a time of at least least; 0 when it is left out.
func (v *values) duration(path string, s scalar, least time.Duration) time.Duration {
	if !s.set {
		return 0
	}
	d, err := time.ParseDuration(strings.ReplaceAll(s.text, " ", ""))
	if err != nil || d <= 0 {
		v.check(path, fmt.Errorf(`%s is %q: write a time above zero with its unit, as in "500ms", "30s" or "24h"`, path, s.text))
	} else if d < least {
		v.check(path, fmt.Errorf("%s is %v, which is too short to work: write %v or more", path, d, least))
	}
	return d
}

var (
	sizeSyntax = regexp.MustCompile(`^(\d[\d_]*) *([a-z]*)$`)
	sizeUnits  = map[string]uint64{
		"": 1, "b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12,
		"kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30, "tib": 1 << 40,
	}
)

// size reads a number of bytes of at least least; 0 when it is left out.
func (v *values) size(path string, s scalar, least uint64) uint64 {
	if !s.set {
		return 0
	}
	if m := sizeSyntax.FindStringSubmatch(strings.ToLower(s.text)); m != nil {
		n, err := strconv.ParseUint(strings.ReplaceAll(m[1], "_", ""), 10, 64)
		if unit := sizeUnits[m[2]]; err == nil && unit != 0 && n <= math.MaxInt/unit {
			if n*unit < least {
				v.check(path, fmt.Errorf(`%s is only %d bytes: write at least %d, or add a unit as in "32MiB"`, path, n*unit, least))
			}
			return n * unit
		}
	}
	v.check(path, fmt.Errorf(`%s is %q: write a whole number of bytes, or one with a unit as in "512KiB", "32MiB" or "1GiB"`, path, s.text))
	return 0
}
