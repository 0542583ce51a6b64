package e2e

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestWeightsComeFromTheSetFile(t *testing.T) {
	t.Parallel()
	a, _ := newKey(t)
	b, _ := newKey(t)
	genesis := writeFile(t, "genesis.json", fmt.Sprintf(`{"chain_id": "demo-1", "validators": [
		{"name": "a", "pub_key": %q, "power": "70"}, {"name": "b", "pub_key": %q, "power": "30"}]}`, a, b))

	plain := homeAt(t, t.TempDir())
	left := plain.run("init", "--validators", genesis)
	left.ok()
	require.Contains(t, left.stderr, "--weights")
	require.Contains(t, readFile(t, plain.dir, "network.toml"), "demo-1")
	require.NotContains(t, readFile(t, plain.dir, "network.toml"), "weight")

	h := newHome(t, "--validators", genesis, "--weights").start()
	weights := func() (all []uint64) {
		for _, v := range decode[struct{ Validators []struct{ Weight uint64 } }](h.run("validators", "--json")).Validators {
			all = append(all, v.Weight)
		}
		return all
	}
	require.Equal(t, []uint64{70, 30}, weights())
	require.Regexp(t, `WEIGHT(?s:.*) 70 `, h.run("validators").ok())

	listing := h.run("validators", "--json").ok()
	h.pipe(b+"\n"+a+"\n", "validators", "set", "-").ok()
	require.Equal(t, []uint64{30, 70}, weights(), "the same keys keep their weights")
	h.pipe(a+",5\n"+b+",6\n", "validators", "set", "-").ok()
	h.stop()
	h.start()
	require.Equal(t, []uint64{5, 6}, weights())
	h.pipe(listing, "validators", "set", "-", "--exact").ok()
	require.Equal(t, listing, h.run("validators", "--json").ok())
}
