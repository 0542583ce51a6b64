// Package size reads and writes a number of bytes with a unit.
package size

import (
	"errors"
	"fmt"
	"math"
	"math/big"
	"regexp"
	"strings"
)

var (
	syntax = regexp.MustCompile(`^(\d[\d_]{0,30}|\d{0,20}\.\d{1,20})\s*([a-z]*)$`)
	units  = map[string]int64{
		"": 1, "b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12,
		"kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30, "tib": 1 << 40,
	}
	errSyntax = errors.New(`write a whole number of bytes, or one with a unit as in "512KiB", "32MiB" or "1GiB"`)
)

// Parse reads a size such as 4096, "32MiB" or "1.5 GB". The result fits an int.
func Parse(s string) (uint64, error) {
	m := syntax.FindStringSubmatch(strings.ToLower(strings.TrimSpace(s)))
	if m == nil {
		return 0, errSyntax
	}
	number, ok := new(big.Rat).SetString(strings.ReplaceAll(m[1], "_", ""))
	unit := units[m[2]]
	if !ok || unit == 0 || unit == 1 && !number.IsInt() {
		return 0, errSyntax
	}
	number.Mul(number, big.NewRat(unit, 1))
	if number.Cmp(big.NewRat(math.MaxInt, 1)) > 0 {
		return 0, errSyntax
	}
	return new(big.Int).Quo(number.Num(), number.Denom()).Uint64(), nil
}

// Format writes n exactly, in the largest binary unit that divides it.
func Format(n uint64) string {
	unit := ""
	for _, next := range []string{"KiB", "MiB", "GiB", "TiB"} {
		if n == 0 || n%1024 != 0 {
			break
		}
		n, unit = n/1024, next
	}
	return fmt.Sprint(n, unit)
}

// Flag is a size as the value of a command's flag.
type Flag uint64

// Set implements pflag.Value.
func (f *Flag) Set(s string) error {
	n, err := Parse(s)
	*f = Flag(n)
	return err
}

func (f *Flag) String() string { return Format(uint64(*f)) }

// Type implements pflag.Value.
func (*Flag) Type() string { return "size" }
