package shaper

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
)

const (
	// segmentSize is what TCP puts in an Ethernet frame. Larger pieces would
	// hold a small message until the bulk data read with it had been sent.
	segmentSize = 1448
	readSize    = 32 << 10
	// maxUnwritten bounds the segments of one direction that are on the link or
	// wait for a slow receiver, as a TCP window does: about 23 MB of full ones.
	maxUnwritten = 16 << 10
)

// TCP starts a proxy that opens a connection to target for each one it accepts.
// Connecting itself takes no link time.
func TCP(target netip.AddrPort, path Path) (*Proxy, error) {
	ln, err := net.ListenTCP("tcp4", net.TCPAddrFromAddrPort(anyLoopbackPort))
	if err != nil {
		return nil, fmt.Errorf("shaper: %w", err)
	}
	p := newProxy(ln, ln.Addr().(*net.TCPAddr).AddrPort(), target, path)
	p.tasks.Go(func(context.Context) {
		for {
			client, err := ln.AcceptTCP()
			if err != nil {
				return
			}
			if !p.tasks.Go(func(context.Context) { p.serveTCP(client) }) {
				_ = client.Close()
			}
		}
	})
	return p, nil
}

func (p *Proxy) serveTCP(client *net.TCPConn) {
	ctx, cancel := context.WithCancel(p.tasks.Context())
	defer cancel()
	closeWith(ctx, client)
	server, err := new(net.Dialer).DialTCP(ctx, "tcp", netip.AddrPort{}, p.target)
	if err != nil {
		return
	}
	closeWith(ctx, server)

	var wg sync.WaitGroup
	carry := func(from, to *net.TCPConn, link *Link) {
		pipe := pipe{arrived: make(chan []byte, maxUnwritten), window: make(chan struct{}, maxUnwritten)}
		wg.Go(func() { pipe.read(ctx, from, link) })
		wg.Go(func() {
			if pipe.write(ctx, to) != nil {
				cancel()
			}
		})
	}
	carry(client, server, p.path.Forward)
	carry(server, client, p.path.Back)
	wg.Wait()
}

// pipe is one direction of a connection. Each segment holds a place in window
// from before it is sent until it is written, so arrived never blocks the link.
type pipe struct {
	arrived chan []byte // an empty segment ends the stream
	window  chan struct{}
}

func (p pipe) read(ctx context.Context, from *net.TCPConn, link *Link) {
	deliver := func(segment []byte) { p.arrived <- segment }
	send := func(segment []byte) bool {
		select {
		case p.window <- struct{}{}:
			return link.sendOrWait(ctx.Done(), segment, deliver)
		case <-ctx.Done():
			return false
		}
	}
	buf := make([]byte, readSize)
	for {
		n, err := from.Read(buf)
		for segment := range slices.Chunk(bytes.Clone(buf[:n]), segmentSize) {
			if !send(segment) {
				return
			}
		}
		if err != nil {
			send(nil)
			return
		}
	}
}

func (p pipe) write(ctx context.Context, to *net.TCPConn) error {
	var batch []byte
	for {
		select {
		case segment := <-p.arrived:
			<-p.window
			batch = append(batch, segment...)
			last := len(segment) == 0
			if !last && len(p.arrived) > 0 && len(batch) < readSize {
				continue
			}
			if _, err := to.Write(batch); err != nil {
				return err
			}
			if last {
				return to.CloseWrite()
			}
			batch = batch[:0]
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
