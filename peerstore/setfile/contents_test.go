package setfile_test

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestPowersThatDoNotFitKeepTheirShares(t *testing.T) {
	c := newTemplates(t)
	require.Empty(t, c.reads(t, "$a,9223372036854775806\n$b,1", "a//9223372036854775806 b//1").Warnings)
	file := c.reads(t, "$a,3000000000000000000000\n$b,1000000000000000000000\n$s,5", "a//3000000000000000000 b//1000000000000000000 s//1")
	require.Contains(t, file.Warnings[0], "last 3 digits")
	c.reads(t, "[[validators]]\nkey = '$keya'\nweight = 6", "a//6")
}
