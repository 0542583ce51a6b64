package e2e

import (
	"encoding/base64"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Foggara is given only the public keys: OpenSSL alone reads the private ones.
func TestOpenSSLSignsABindingForARunningDaemon(t *testing.T) {
	if _, err := exec.LookPath("openssl"); err != nil {
		t.Skip("openssl is not installed")
	}
	vault := t.TempDir()
	openssl := func(args string) {
		cmd := exec.Command("openssl", strings.Fields(args)...)
		cmd.Dir = vault
		out, err := cmd.CombinedOutput()
		require.NoError(t, err, "openssl %s: %s", args, out)
	}
	openssl("genpkey -algorithm ed25519 -out ed.pem")
	openssl("ecparam -name secp256k1 -genkey -out secp.pem")
	var homes []*home
	var tables string
	for _, name := range []string{"ed", "secp"} {
		openssl("pkey -pubout -in " + name + ".pem -out " + name + ".pub")
		key := strings.TrimSpace(run(t, "key", "show", filepath.Join(vault, name+".pub")).ok())
		homes, tables = append(homes, unboundHome(t, name, key, "")), tables+validatorTable(name, key, "")
	}
	giveNetwork(tables, homes...)
	ed, secp := homes[0].start(), homes[1].start()
	require.Equal(t, "no binding known", ed.validatorRow(secp.key).Reason)

	req, sig := filepath.Join(vault, "req"), filepath.Join(vault, "sig")
	ed.run("bind", "request", "--validator", "ed", "--out", req).ok()
	openssl("pkeyutl -sign -rawin -inkey ed.pem -in req -out sig")
	secp.run("bind", "attach", req, sig).fails("another node")
	ed.run("bind", "attach", req, sig).ok()
	require.Equal(t, ed.key, ed.status().Validator)

	secp.run("bind", "request", "--validator", secp.key, "--out", req, "--valid", "30d").ok()
	secp.run("bind", "attach", req, sig).fails("does not verify")
	require.Empty(t, secp.status().Validator)
	openssl("dgst -sha256 -sign secp.pem -out sig req")
	require.NoError(t, os.WriteFile(sig, []byte(base64.StdEncoding.EncodeToString([]byte(readFile(t, sig)))+"\n"), 0o600))
	secp.run("bind", "attach", req, sig).ok()

	ed.requireDelivers(secp)
	secp.kill()
	secp.start().requireDelivers(ed)
}
