package setfile_test

import (
	"io"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/peerstore/setfile"
)

// repeated gives its text over and over.
type repeated struct {
	text string
	at   int
}

func (r *repeated) Read(p []byte) (int, error) {
	n := copy(p, r.text[r.at:])
	r.at = (r.at + n) % len(r.text)
	return n, nil
}

func TestALargeGenesisIsNotHeld(t *testing.T) {
	if testing.Short() {
		t.Skip("it reads more than MaxSize, on one goroutine")
	}
	accounts := strings.Repeat(`{"code":"`+strings.Repeat("x", 1012)+`"},`, 64)
	genesis := io.MultiReader(strings.NewReader(`{"app_state":{"wasm":[`),
		io.LimitReader(&repeated{text: accounts}, int64(len(accounts))*(2+setfile.MaxSize/int64(len(accounts)))),
		strings.NewReader(`{}]},"validators":[`+edMember(newKey(t, "ed25519"))+`]}`))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	file, err := setfile.Read(genesis, "")
	runtime.ReadMemStats(&after)
	require.NoError(t, err)
	require.Len(t, file.Validators, 1)
	require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(setfile.MaxSize/8))
}

func TestEndlessInputIsRefused(t *testing.T) {
	if testing.Short() {
		t.Skip("it reads more than MaxSize, on one goroutine")
	}
	_, err := setfile.Read(io.MultiReader(strings.NewReader(`{"a":"`), &repeated{text: strings.Repeat("x", 4096)}), "")
	require.ErrorContains(t, err, "one value in it is larger")
}

func TestBrokenInputIsRefused(t *testing.T) {
	// The checksum comes after the last validator.
	packed := zipped(t, `{"validators":[`+edMember(newKey(t, "ed25519"))+`]}`+strings.Repeat(" ", 1<<17))
	for damaged, cause := range map[string]string{packed[:len(packed)-4]: "cut short", packed[:len(packed)-8] + "12345678": "checksum"} {
		_, err := setfile.Parse([]byte(damaged), "")
		require.ErrorIs(t, err, setfile.ErrFormat)
		require.ErrorContains(t, err, cause)
	}
}
