package shaper

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"

	"github.com/foggara/foggara/internal/tasks"
)

// The last bytes of an IPv4 header's two addresses.
const sourceByte, targetByte = 15, 19

// Mirror is the address at which the other end of a Tunnel sees ip.
func Mirror(ip netip.Addr) netip.Addr {
	raw := ip.As4()
	raw[3] ^= 0x80
	return netip.AddrFrom4(raw)
}

// Tunnel carries IP packets between two addresses of one network namespace, so
// that the kernel's own TCP meets the links and their drops. The rate counts headers.
type Tunnel struct{ tasks *tasks.Group }

// NewTunnel makes the TUN device name. The caller gives it two IPv4 addresses whose last
// bytes are below 128, and a route from each to the Mirror of the other. What
// client sends takes path.Forward. The share loss of all packets is dropped.
func NewTunnel(name string, client netip.Addr, path Path, loss float64) (*Tunnel, error) {
	device, err := openTUN(name)
	if err != nil {
		return nil, fmt.Errorf("shaper: TUN device %s: %w", name, err)
	}
	t := &Tunnel{tasks.New(context.Background())}
	closeWith(t.tasks.Context(), device)
	deliver := func(packet []byte) { _, _ = device.Write(packet) }
	t.tasks.Go(func(context.Context) {
		for buf := make([]byte, maxDatagram); ; {
			n, err := device.Read(buf)
			if err != nil {
				return
			}
			if n <= targetByte || buf[0]>>4 != 4 || rand.Float64() < loss {
				continue
			}
			link := path.Back
			if buf[sourceByte] == client.As4()[3] {
				link = path.Forward
			}
			// One address gains what the other loses, so every checksum still holds.
			buf[sourceByte] ^= 0x80
			buf[targetByte] ^= 0x80
			link.sendOrDrop(bytes.Clone(buf[:n]), deliver)
		}
	})
	return t, nil
}

func openTUN(name string) (*os.File, error) {
	request, err := unix.NewIfreq(name)
	if err != nil {
		return nil, err
	}
	request.SetUint16(unix.IFF_TUN | unix.IFF_NO_PI)
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	if err := unix.IoctlIfreq(fd, unix.TUNSETIFF, request); err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	return os.NewFile(uintptr(fd), name), nil
}

// Close removes the device. Its links stay open.
func (t *Tunnel) Close() { t.tasks.Stop() }
