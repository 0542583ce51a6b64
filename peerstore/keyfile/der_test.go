package keyfile_test

import (
	"encoding/asn1"
	"math/big"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/peerstore/keyfile"
	"github.com/stretchr/testify/require"
)

// openssl moves the test to an empty directory and returns a way to run OpenSSL there.
func openssl(t *testing.T) func(args string) []byte {
	if _, err := exec.LookPath("openssl"); err != nil {
		t.Skip("openssl is not installed")
	}
	t.Chdir(t.TempDir())
	return func(args string) []byte {
		t.Helper()
		var stderr strings.Builder
		cmd := exec.Command("openssl", strings.Fields(args)...)
		cmd.Stderr = &stderr
		out, err := cmd.Output()
		require.NoError(t, err, "openssl %s: %s", args, &stderr)
		return out
	}
}

// OpenSSL reads the files that Save writes, and each verifies the other's signatures.
func TestOpenSSLAgrees(t *testing.T) {
	for scheme, c := range map[string]struct {
		generate string
		forms    []string
	}{
		peerstore.Ed25519: {generate: "genpkey -algorithm ed25519"},
		peerstore.Secp256k1: {
			generate: "ecparam -name secp256k1 -genkey", // starts with EC PARAMETERS
			forms:    []string{"ec", "ec -no_public", "ec -outform DER", "ec -conv_form compressed", "ec -pubout -conv_form compressed"},
		},
		peerstore.MLDSA65: {
			generate: "genpkey -algorithm ML-DSA-65",
			forms:    []string{"pkey -provparam ml-dsa.output_formats=seed-only", "pkey -provparam ml-dsa.output_formats=priv-only"},
		},
	} {
		t.Run(scheme, func(t *testing.T) {
			run := openssl(t)
			if scheme == peerstore.MLDSA65 && !strings.Contains(string(run("list -signature-algorithms")), "ML-DSA-65") {
				t.Skip("this OpenSSL has no ML-DSA, which came in 3.5")
			}
			run(c.generate + " -out theirs.pem")
			file := must(keyfile.Load("theirs.pem", ""))
			require.Equal(t, scheme, file.Key.Scheme())
			for _, form := range append(c.forms, "pkey", "pkey -text", "pkey -outform DER", "pkey -pubout", "pkey -pubout -outform DER") {
				again, err := keyfile.Parse(run(form+" -in theirs.pem"), "")
				require.NoError(t, err, form)
				require.Equal(t, file.Key, again.Key, form)
				require.Equal(t, strings.Contains(form, "-pubout"), again.Private == nil, form)
			}

			msg := []byte("the bytes of a binding")
			require.NoError(t, os.WriteFile("msg", msg, 0o600))
			require.NoError(t, keyfile.Save("ours.pem", file.Private))
			require.NoError(t, file.Key.Verify(msg, run("pkeyutl -sign -rawin -inkey ours.pem -in msg")))
			sig := must(file.Private.Sign(msg))
			if scheme == peerstore.Secp256k1 {
				sig = toDER(sig)
			}
			require.NoError(t, os.WriteFile("sig", sig, 0o600))
			run("pkeyutl -verify -rawin -inkey theirs.pem -in msg -sigfile sig")
		})
	}
}

func toDER(sig []byte) []byte {
	return must(asn1.Marshal([]*big.Int{new(big.Int).SetBytes(sig[:32]), new(big.Int).SetBytes(sig[32:])}))
}

func TestOpenSSLFilesThatHoldNoValidatorKey(t *testing.T) {
	run := openssl(t)
	run("ecparam -name secp256k1 -genkey -out key.pem")
	for _, form := range []string{"pkcs8 -topk8", "pkcs8 -topk8 -outform DER", "ec -aes128"} {
		_, err := keyfile.Parse(run(form+" -in key.pem -passout pass:example"), "")
		require.ErrorIs(t, err, keyfile.ErrEncrypted, form)
	}

	// P-256 has secp256k1's sizes and must not be taken for it.
	run("ecparam -name prime256v1 -genkey -out p256.pem")
	for _, form := range []string{"ec", "pkey", "pkey -pubout"} {
		_, err := keyfile.Parse(run(form+" -in p256.pem"), "")
		require.ErrorIs(t, err, keyfile.ErrFormat, form)
	}
	_, err := keyfile.LoadNodeKey("p256.pem")
	require.NoError(t, err)
	_, err = keyfile.Parse(run("genpkey -algorithm x25519"), "")
	require.ErrorContains(t, err, "algorithm")
}
