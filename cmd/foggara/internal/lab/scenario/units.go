package scenario

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/foggara/foggara/internal/size"
)

var quantity = regexp.MustCompile(`^([0-9]+(?:\.[0-9]+)?|\.[0-9]+)\s*(\S*)$`)

// split separates a number from its unit.
func split(s string) (number float64, unit string, ok bool) {
	m := quantity.FindStringSubmatch(strings.TrimSpace(s))
	if m == nil {
		return 0, "", false
	}
	number, err := strconv.ParseFloat(m[1], 64)
	return number, m[2], err == nil
}

// ParseBandwidth reads a rate such as 100Mbit, 100 Mbit/s or 100Mbps as bit/s.
func ParseBandwidth(s string) (int, error) {
	number, unit, ok := split(s)
	// A capital B before "ps" means bytes, and is refused with the other byte units.
	unit = strings.ToLower(strings.Replace(strings.TrimSuffix(unit, "/s"), "bps", "bit", 1))
	bits := number * map[string]float64{"bit": 1, "kbit": 1e3, "mbit": 1e6, "gbit": 1e9}[unit]
	if !ok || bits < 10e3 || bits > 100e9 {
		return 0, fmt.Errorf("%q is not a bandwidth from 10kbit to 100Gbit: write bits per second with a unit, as in \"100Mbit\"", s)
	}
	return int(bits), nil
}

// ParseLoss reads a share of packets, as a percentage or as a fraction below 1.
func ParseLoss(s string) (float64, error) {
	switch number, unit, ok := split(s); {
	case ok && unit == "%" && number <= 100:
		return number / 100, nil
	case ok && unit == "" && number < 1:
		return number, nil
	}
	return 0, fmt.Errorf("%q is not a share of packets: write a percentage up to 100, as in \"0.5%%\"", s)
}

func parseSize(s string) (int, error) {
	n, err := size.Parse(s)
	if err != nil || n > 1<<30 {
		return 0, fmt.Errorf("%q is not a size up to 16MiB: write bytes, or a unit as in \"256KiB\"", s)
	}
	return int(n), nil
}

func parseDuration(s string) (time.Duration, error) {
	d, err := time.ParseDuration(strings.ToLower(strings.Join(strings.Fields(s), "")))
	if err != nil || d < 0 || d > maxDuration {
		return 0, fmt.Errorf("%q is not a time from 0 to 1h: write it with a unit, as in \"50ms\" or \"10s\"", s)
	}
	return d, nil
}

func parsePercentile(s string) (float64, error) {
	number, unit, ok := split(s)
	if !ok || unit != "" && unit != "%" || number < 1 || number > 100 {
		return 0, fmt.Errorf("%q is not a percentile: write a number from 1 to 100, as in 99", s)
	}
	return number, nil
}
