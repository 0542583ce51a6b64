package cli

import (
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/peerstore"
)

func TestRequestSignAndAttachNeedNoDaemon(t *testing.T) {
	for _, scheme := range peerstore.Schemes() {
		t.Run(scheme, func(t *testing.T) {
			b := newBindBench(t, scheme)
			require.JSONEq(t, fmt.Sprintf(`{"key": %q, "private": true, "format": %q}`, b.a, map[bool]string{false: "PEM, PKCS#8", true: "PEM, Foggara"}[scheme == "bls12381"]),
				b.ok("key show a.pem --json"))
			b.ok("bind request --validator a --out req --valid 1.5d")
			request, err := peerstore.ParseBindingRequest(b.read("req"))
			require.NoError(t, err)
			require.WithinDuration(t, time.Now().Add(36*time.Hour), request.Expiry, time.Hour)

			shown := b.ok("bind sign req --key a.pem --out sig --home absent")
			for _, field := range []any{"test", keyCell(b.a), b.home.ID(), request.Serial, request.Expiry.Format(time.RFC3339)} {
				require.Contains(t, shown, fmt.Sprint(field))
			}
			require.NoDirExists(t, "absent")
			b.requireClaims(peerstore.Key{})

			sig := b.read("sig")
			wrapped := base64.StdEncoding.EncodeToString(sig)
			for _, spelling := range []string{
				string(sig), hex.EncodeToString(sig) + "\n", fmt.Sprintf("\ufeff0x%X\r\n", sig),
				wrapped[:64] + "\n" + wrapped[64:] + "\n", base64.RawURLEncoding.EncodeToString(sig),
			} {
				b.write("sig", []byte(spelling))
				b.ok("bind attach req sig")
			}
			b.requireClaims(b.a)
		})
	}
}

func FuzzDecodeSignature(f *testing.F) {
	f.Add([]byte("\x30\x44 raw"))
	f.Add([]byte("0x00ff\n"))
	f.Fuzz(func(t *testing.T, sig []byte) {
		require.LessOrEqual(t, len(decodeSignature(sig)), len(sig))
		require.Equal(t, string(sig), string(decodeSignature(fmt.Appendf(nil, "0x%X\r\n", sig))))
	})
}
