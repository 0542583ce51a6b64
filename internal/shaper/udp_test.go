package shaper

import (
	"io"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestUDPRoundTripTakesBothDelays(t *testing.T) {
	server, err := net.ListenPacket("udp", "127.0.0.1:0")
	require.NoError(t, err)
	defer func() { _ = server.Close() }()
	require.NoError(t, server.SetDeadline(time.Now().Add(time.Minute)))
	path := Path{Forward: newLink(t, Config{Delay: 10 * time.Millisecond}), Back: newLink(t, Config{Delay: 30 * time.Millisecond})}
	client := dialThrough(t, "udp", server.LocalAddr(), path)

	start, buf := time.Now(), make([]byte, 100)
	_, err = io.WriteString(client, "ping")
	require.NoError(t, err)
	n, from, err := server.ReadFrom(buf)
	require.NoError(t, err)
	_, err = server.WriteTo(append(buf[:n], " pong"...), from)
	require.NoError(t, err)
	n, err = client.Read(buf)
	require.NoError(t, err)
	require.Equal(t, "ping pong", string(buf[:n]))
	require.GreaterOrEqual(t, time.Since(start), 40*time.Millisecond)
	require.Equal(t, 4, path.Forward.Stats().Delivered)
	require.Equal(t, 9, path.Back.Stats().Delivered)
}
