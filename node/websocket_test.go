package node

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

// writeCertificate makes a self-signed one for 127.0.0.1, which is valid for an hour.
func writeCertificate(t *testing.T, dir string) WebSocketConfig {
	public, private, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	require.NoError(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	require.NoError(t, err)
	cfg := WebSocketConfig{CertFile: filepath.Join(dir, "cert.pem"), KeyFile: filepath.Join(dir, "key.pem")}
	require.NoError(t, os.WriteFile(cfg.CertFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}), 0o600))
	require.NoError(t, os.WriteFile(cfg.KeyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600))
	return cfg
}

func TestValidatorsPeerOverWebSocket(t *testing.T) {
	for _, transport := range []string{"/ws", "/tls/ws"} {
		network, keys := newNetwork(t, 2)
		home, secrets := t.TempDir(), []Secret{NewSecret()}
		files := writeCertificate(t, home)
		config := "listen = ['/ip4/127.0.0.1/tcp/0" + transport + "']\n[websocket]\ncert_file = 'cert.pem'\nkey_file = 'key.pem'\n"
		require.NoError(t, os.WriteFile(filepath.Join(home, configName), []byte(config), 0o600))
		first := start(t, Config{Home: home, Network: network, Signer: keys[0], Secrets: secrets})
		require.Contains(t, first.Addrs()[0].String(), transport)

		second := start(t, Config{Join: first.Addrs()[0], Signer: keys[1], Listen: addrs("/ip4/127.0.0.1/tcp/0/ws"), Secrets: secrets, WebSocket: WebSocketConfig{CAFile: files.CertFile}})
		awaitMesh(t, patience, first, second)
		vote(t, first, second)
		vote(t, second, first)
		if transport == "/tls/ws" {
			doubter := start(t, Config{Network: network, Listen: loopback(), Secrets: secrets})
			require.ErrorContains(t, doubter.Connect(t.Context(), first.Addrs()[0]), "websocket.ca_file")
		}
	}
}

func TestWebSocketMistakesAreNamed(t *testing.T) {
	files := writeCertificate(t, t.TempDir())
	for want, cfg := range map[string]Config{
		"needs a certificate": {Listen: addrs("/ip4/127.0.0.1/tcp/0/tls/ws")},
		"a port of its own":   {Listen: addrs("/ip4/127.0.0.1/tcp/4747", "/ip4/127.0.0.1/tcp/4747/ws")},
		"runs on TCP":         {Listen: addrs("/ip4/127.0.0.1/udp/0/ws")},
		"/tls/ws":             {Announce: addrs("/dns4/example.org/tcp/443/https")},
		"go together":         {WebSocket: WebSocketConfig{CertFile: files.CertFile}},
		"cannot use":          {WebSocket: WebSocketConfig{CertFile: files.KeyFile, KeyFile: files.CertFile}},
		"no PEM certificate":  {WebSocket: WebSocketConfig{CAFile: files.KeyFile}},
	} {
		cfg.Network = &Network{Name: "test"}
		_, err := New(t.Context(), cfg)
		require.ErrorContains(t, err, want)
	}
}

func TestARenewedCertificateIsTakenUpAndABrokenOneIsNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		files := writeCertificate(t, dir)
		c := &certificate{certFile: files.CertFile, keyFile: files.KeyFile, warnings: new(warnings)}
		after := func(d time.Duration) []byte {
			time.Sleep(d)
			pair, err := c.get(nil)
			require.NoError(t, err)
			return pair.Certificate[0]
		}
		first := after(0)
		require.NoError(t, os.Remove(files.KeyFile))
		require.Equal(t, first, after(certificateInterval))
		require.Len(t, c.warnings.list(), 1)
		writeCertificate(t, dir)
		require.NotEqual(t, first, after(certificateInterval))
		require.Empty(t, c.warnings.list())
		after(time.Hour)
		require.Contains(t, c.warnings.list()[0], "expired")
	})
}
