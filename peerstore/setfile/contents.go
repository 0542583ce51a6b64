package setfile

import (
	"fmt"
	"math/big"
	"regexp"

	"github.com/foggara/foggara/peerstore"
)

// contents is what a format's parser found, before it is checked as a set.
type contents struct {
	entries  []entry
	network  string
	warnings []string
}

// entry is one validator as a file gives it.
type entry struct {
	peerstore.Validator
	place string // for errors, as in "line 3"
	// power is as written, or empty.
	power string
	// share says that a key may come again, and its powers add up.
	share bool
}

// wholeNumber also takes a spreadsheet's 50.0, and the exponent that jq gives a
// large number. 1.000 may be a thousand.
var wholeNumber = regexp.MustCompile(`^(\d{1,60}(\.00?)?|\d(\.\d{1,30})?[eE]\+?\d{1,2})$`)

func (c *contents) file(weights bool) (*File, error) {
	file := &File{Network: c.network, Warnings: c.warnings}
	var powers []*big.Int
	index := map[peerstore.Key]int{}
	for _, e := range c.entries {
		i, again := index[e.Key]
		if !again || !e.share {
			i, index[e.Key] = len(powers), len(powers)
			file.Validators, powers = append(file.Validators, e.Validator), append(powers, new(big.Int))
		}
		if !weights || e.power == "" {
			continue
		}
		power := new(big.Rat)
		if wholeNumber.MatchString(e.power) {
			power.SetString(e.power)
		}
		if !wholeNumber.MatchString(e.power) || !power.IsInt() {
			return nil, malformed("%s: its power is not a whole number of 0 or more: write digits only", e.place)
		}
		powers[i].Add(powers[i], power.Num())
	}
	if len(file.Validators) == 0 {
		return nil, malformed("it lists no validators")
	}
	file.setWeights(powers)
	for _, v := range file.Validators {
		// A misspelt scheme makes a valid set of keys that nobody holds.
		if _, ok := peerstore.LookupScheme(v.Key.Scheme()); !ok && v.Peer == "" {
			file.warnf("the scheme %s is not built in, so its keys count only where they are pinned", v.Key.Scheme())
			break
		}
	}
	if err := peerstore.CheckValidators(file.Validators); err != nil {
		return nil, err
	}
	return file, nil
}

// setWeights divides powers by ten until their sum fits, which keeps each one's
// share. A token with 18 decimals needs that.
func (f *File) setWeights(powers []*big.Int) {
	digits := 0
	for ; !fits(powers); digits++ {
		for _, power := range powers {
			if power.Sign() > 0 && power.Div(power, big.NewInt(10)).Sign() == 0 {
				power.SetInt64(1)
			}
		}
	}
	if digits > 0 {
		f.warnf("the powers add up to more than 63 bits, so the weights are the powers without their last %d digits", digits)
	}
	for i, power := range powers {
		f.Validators[i].Weight = power.Uint64()
	}
}

func fits(powers []*big.Int) bool {
	total := new(big.Int)
	for _, power := range powers {
		if total.Add(total, power); power.Sign() == 0 {
			total.Add(total, big.NewInt(1))
		}
	}
	return total.Cmp(big.NewInt(peerstore.MaxTotalWeight)) <= 0
}

func (f *File) warnf(format string, args ...any) {
	f.Warnings = append(f.Warnings, fmt.Sprintf(format, args...))
}
