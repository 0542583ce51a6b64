package e2e

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"io"
	"net"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// lateEcho is a TCP program that answers only once its client has half-closed.
// It never reads on from a client that starts with "stall".
func lateEcho(t *testing.T) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = l.Close() })
	go func() {
		for {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				start, _ := io.ReadAll(io.LimitReader(conn, 5))
				if string(start) == "stall" {
					<-t.Context().Done()
				} else if rest, err := io.ReadAll(conn); err == nil {
					_, _ = conn.Write(append(start, rest...))
				}
			}()
		}
	}()
	return l.Addr().String()
}

func (h *home) forward(to, name string) (p *process, address string) {
	p = h.spawn(nil, "forward", to, name, "--listen", "127.0.0.1:0", "--json")
	var ready struct{ Listen string }
	eventually(h.t, "forward listens", func() bool { return json.Unmarshal([]byte(p.stdout.String()), &ready) == nil })
	return p, ready.Listen
}

func echoThrough(address string, size int) error {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	data := make([]byte, size)
	_, _ = rand.Read(data)
	if _, err := conn.Write(data); err != nil {
		return err
	}
	_ = conn.(*net.TCPConn).CloseWrite()
	got, err := io.ReadAll(conn)
	if err == nil && !bytes.Equal(data, got) {
		err = errors.New("other bytes came back")
	}
	return err
}

func TestATCPProgramRunsOnStreams(t *testing.T) {
	t.Parallel()
	homes := startValidators(t, 2)
	a, b := homes[0], homes[1]
	program := lateEcho(t)
	exposed := b.spawn(nil, "expose", "echo", program)
	exposed.waitFor("Exposing")
	b.run("expose", "echo", program).fails("taken")
	b.run("expose", "other", "8080").fails("HOST:PORT")
	a.run("forward", "nobody", "echo", "--listen", "127.0.0.1:0").fails("nobody")
	forwarding, address := a.forward(b.key, "echo")

	// A connection that has filled every buffer holds up no other.
	stalled, err := net.Dial("tcp", address)
	require.NoError(t, err)
	defer stalled.Close()
	for block := bytes.Repeat([]byte("stall"), 1<<16); err == nil; {
		_ = stalled.SetWriteDeadline(time.Now().Add(500 * time.Millisecond))
		_, err = stalled.Write(block)
	}
	errs := make([]error, 20)
	var clients sync.WaitGroup
	for i := range errs {
		clients.Go(func() { errs[i] = echoThrough(address, i*i*3000) })
	}
	clients.Wait()
	require.NoError(t, errors.Join(errs...))

	// A member is served only where that was asked for, and a refusal is no empty answer.
	member := newHome(t).start("--join", b.addr())
	refused, closed := member.forward(b.id, "echo")
	require.ErrorIs(t, echoThrough(closed, 0), syscall.ECONNRESET)
	eventually(t, "forward says why", func() bool { return strings.Contains(refused.stderr.String(), "for a validator") })
	b.spawn(nil, "expose", "public", program, "--members").waitFor("all members")
	_, open := member.forward(b.id, "public")
	require.NoError(t, echoThrough(open, 100))

	b.stop()
	b.start()
	eventually(t, "expose is back", func() bool { return strings.Contains(exposed.stderr.String(), "is back") })
	eventually(t, "the forward works again", func() bool { return echoThrough(address, 100) == nil })
	for _, p := range []*process{exposed, forwarding} {
		p.signal(syscall.SIGTERM)
		p.wait().ok()
	}
}
