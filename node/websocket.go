package node

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/p2p/transport/websocket"
	"github.com/multiformats/go-multiaddr"
)

// certificateInterval is how long a certificate serves before its files are read again.
const certificateInterval = time.Minute

// WebSocketConfig has the PEM files of /tls/ws. A relative path starts at the home.
// That TLS is only for what lies between the peers, who run their own inside it.
type WebSocketConfig struct {
	// CertFile and KeyFile are needed to listen. A renewed pair is taken up by itself.
	CertFile, KeyFile string
	// CAFile has authorities that dials trust besides the system's.
	CAFile string
}

// webSocket returns the transport of /ws and /tls/ws.
func (n *Node) webSocket(listen []multiaddr.Multiaddr) (libp2p.Option, error) {
	cfg := n.cfg.WebSocket
	if err := checkWebSocket(cfg, listen); err != nil {
		return nil, err
	}
	inHome := func(path string) string {
		if filepath.IsAbs(path) {
			return path
		}
		return filepath.Join(n.home.dir, path)
	}
	var opts []any
	if cfg.CertFile != "" {
		c := &certificate{certFile: inHome(cfg.CertFile), keyFile: inHome(cfg.KeyFile), warnings: &n.warnings}
		if _, err := c.get(nil); err != nil {
			return nil, err
		}
		opts = append(opts, websocket.WithTLSConfig(&tls.Config{GetCertificate: c.get}))
	}
	if cfg.CAFile != "" {
		roots, err := loadRoots(inHome(cfg.CAFile))
		if err != nil {
			return nil, fmt.Errorf("cannot use websocket.ca_file: %w", err)
		}
		opts = append(opts, websocket.WithTLSClientConfig(&tls.Config{RootCAs: roots}))
	}
	return libp2p.Transport(websocket.New, opts...), nil
}

func checkWebSocket(cfg WebSocketConfig, listen []multiaddr.Multiaddr) error {
	if (cfg.CertFile == "") != (cfg.KeyFile == "") {
		return errors.New("websocket.cert_file and websocket.key_file go together: set both")
	}
	for _, addr := range listen {
		if len(addr) < 3 || addr[1].Code() != multiaddr.P_TCP {
			continue
		}
		if code := addr[2].Code(); cfg.CertFile == "" && (code == multiaddr.P_TLS || code == multiaddr.P_WSS) {
			return fmt.Errorf("%s needs a certificate: set cert_file and key_file under [websocket], or listen on /ws behind a proxy that has one", addr)
		}
		if addr[1].Value() != "0" && slices.ContainsFunc(listen, addr[:2].Equal) {
			return fmt.Errorf("%s has the port of %s: give WebSocket a port of its own", addr, addr[:2])
		}
	}
	return nil
}

func loadRoots(path string) (*x509.CertPool, error) {
	pem, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	if !roots.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("%s holds no PEM certificate", path)
	}
	return roots, nil
}

// certificate follows its files, so that a renewal needs no restart.
type certificate struct {
	certFile, keyFile string
	warnings          *warnings

	mu   sync.Mutex
	pair *tls.Certificate
	read time.Time
}

// get keeps the last good pair while the files are unusable, as midway through a renewal.
func (c *certificate) get(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.pair != nil && time.Since(c.read) < certificateInterval {
		return c.pair, nil
	}
	c.read = time.Now()
	pair, err := tls.LoadX509KeyPair(c.certFile, c.keyFile)
	switch {
	case err != nil:
		err = fmt.Errorf("cannot use websocket.cert_file %s with key_file %s: %w", c.certFile, c.keyFile, err)
	case pair.Leaf != nil && c.read.After(pair.Leaf.NotAfter):
		c.pair, err = &pair, fmt.Errorf("the certificate in %s has expired: renew it", c.certFile)
	default:
		c.pair = &pair
	}
	if c.pair == nil {
		return nil, err
	}
	c.warnings.setError("certificate", "", err)
	return c.pair, nil
}
