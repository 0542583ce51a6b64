// Package certs keeps a node's TLS certificates valid whatever its clock said at
// the start. libp2p makes one, valid from an hour before that moment, so a node
// that started with its clock ahead would be refused until it is restarted.
package certs

import (
	"context"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"net"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/libp2p/go-libp2p/core/sec"
	"github.com/libp2p/go-libp2p/p2p/net/upgrader"
	p2ptls "github.com/libp2p/go-libp2p/p2p/security/tls"
	quic "github.com/libp2p/go-libp2p/p2p/transport/quic"
)

// maxAge is how far the clock may be from the making of a certificate for TCP.
const maxAge = 10 * time.Minute

// QUIC gives one transport a certificate that is valid at any time. Its dates
// prove nothing, since it signs itself.
func QUIC() quic.Option {
	return quic.WithTLSIdentityOption(p2ptls.WithCertTemplate(&x509.Certificate{
		Subject:   pkix.Name{SerialNumber: rand.Text()},
		NotBefore: time.Unix(0, 0),
		NotAfter:  time.Date(4096, 1, 1, 0, 0, 0, 0, time.UTC),
	}))
}

// TLS is libp2p's TLS for TCP, which takes no dates. So it is made anew when the
// clock has moved on, or back.
type TLS struct {
	id     protocol.ID
	key    crypto.PrivKey
	muxers []upgrader.StreamMuxer

	mu      sync.Mutex
	current *p2ptls.Transport
	made    time.Time // by the wall clock
}

// NewTLS is a constructor for libp2p.Security.
func NewTLS(id protocol.ID, key crypto.PrivKey, muxers []upgrader.StreamMuxer) *TLS {
	return &TLS{id: id, key: key, muxers: muxers}
}

func (t *TLS) transport() (_ *p2ptls.Transport, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if now := time.Now().Round(0); t.current == nil || now.Sub(t.made).Abs() > maxAge {
		t.made = now
		t.current, err = p2ptls.New(t.id, t.key, t.muxers)
	}
	return t.current, err
}

// ID implements sec.SecureTransport.
func (t *TLS) ID() protocol.ID { return t.id }

// SecureInbound implements sec.SecureTransport.
func (t *TLS) SecureInbound(ctx context.Context, conn net.Conn, p peer.ID) (sec.SecureConn, error) {
	transport, err := t.transport()
	if err != nil {
		return nil, err
	}
	return transport.SecureInbound(ctx, conn, p)
}

// SecureOutbound implements sec.SecureTransport.
func (t *TLS) SecureOutbound(ctx context.Context, conn net.Conn, p peer.ID) (sec.SecureConn, error) {
	transport, err := t.transport()
	if err != nil {
		return nil, err
	}
	return transport.SecureOutbound(ctx, conn, p)
}
