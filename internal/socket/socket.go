// Package socket places a home's control socket, and listens and dials there.
//
// The socket is always the file [Path] names, however long that path is, and
// on Unix only its owner can connect to it. On Windows it has the access
// rights of the home directory. The package does not lock the home: two
// callers that race in [Listen] must be kept apart by the home's lock.
package socket

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"syscall"
	"time"
)

const (
	name = "control.sock"
	// checkInterval is how soon a deleted socket is made again.
	checkInterval = 200 * time.Millisecond
)

var (
	// ErrNotRunning means that nothing listens on the home's socket.
	ErrNotRunning = errors.New("no daemon is running")
	// ErrInUse means that another daemon answers on the home's socket.
	ErrInUse = errors.New("another daemon is running")
)

// Path returns where the control socket of a home is.
func Path(home string) string { return filepath.Join(home, name) }

// Dial connects to the daemon of a home.
func Dial(ctx context.Context, home string) (net.Conn, error) {
	var conn net.Conn
	err := withShortPath(Path(home), func(path string) (err error) {
		conn, err = new(net.Dialer).DialContext(ctx, "unix", path)
		return err
	})
	switch {
	case err == nil:
		return conn, nil
	case errors.Is(err, fs.ErrNotExist), refused(err):
		return nil, fmt.Errorf("%w in %s: start one with foggara run, or name another home with --home", ErrNotRunning, home)
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("cannot open %s: %w: run this as the user who runs the daemon", Path(home), fs.ErrPermission)
	default:
		return nil, fmt.Errorf("cannot open %s: %w", Path(home), err)
	}
}

func refused(err error) bool {
	const wsaConnRefused, wsaNetDown = syscall.Errno(10061), syscall.Errno(10050)
	if runtime.GOOS == "windows" {
		return errors.Is(err, wsaConnRefused) || errors.Is(err, wsaNetDown)
	}
	return errors.Is(err, syscall.ECONNREFUSED)
}

// Listen opens the control socket of a home, which must exist. It replaces a
// socket that a dead daemon left behind, and nothing else. While the listener
// accepts, it makes a deleted socket again. Closing it removes the socket.
func Listen(home string) (net.Listener, error) {
	path, err := filepath.Abs(Path(home))
	if err != nil {
		return nil, err
	}
	if err := removeStale(home); err != nil {
		return nil, err
	}
	l, err := bindPrivately(path)
	if err != nil {
		return nil, fmt.Errorf("cannot create the control socket %s: %w", path, err)
	}
	return &listener{current: l, addr: l.Addr(), path: path}, nil
}

func removeStale(home string) error {
	info, err := os.Lstat(Path(home))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	if info.Mode()&fs.ModeSocket == 0 {
		return fmt.Errorf("%s is not a socket: move it away", Path(home))
	}
	conn, err := Dial(context.Background(), home)
	if err == nil {
		_ = conn.Close()
		return fmt.Errorf("%w in %s: stop it, or use another home", ErrInUse, home)
	}
	if !errors.Is(err, ErrNotRunning) {
		return err
	}
	return os.Remove(Path(home))
}

// bindPrivately binds inside a directory that only the owner can enter and
// then moves the socket into place, so that it is never open to others,
// whatever the umask and the mode of the home.
func bindPrivately(path string) (*net.UnixListener, error) {
	if runtime.GOOS == "windows" {
		return bind(path)
	}
	dir, err := os.MkdirTemp(filepath.Dir(path), ".sock")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	hidden := filepath.Join(dir, "s")
	l, err := bind(hidden)
	if err != nil {
		return nil, err
	}
	if err = os.Chmod(hidden, 0o600); err == nil {
		err = os.Rename(hidden, path)
	}
	if err != nil {
		_ = l.Close()
		return nil, err
	}
	return l, nil
}

func bind(path string) (*net.UnixListener, error) {
	var l *net.UnixListener
	err := withShortPath(path, func(path string) (err error) {
		l, err = net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: path})
		return err
	})
	if err != nil {
		return nil, err
	}
	// The name it was bound under may lead elsewhere by the time it closes.
	l.SetUnlinkOnClose(false)
	return l, nil
}

// listener makes its socket again when that has been deleted.
type listener struct {
	path string
	addr net.Addr

	mu      sync.Mutex
	current *net.UnixListener
	closed  bool
}

func (l *listener) Addr() net.Addr { return l.addr }

func (l *listener) Accept() (net.Conn, error) {
	for {
		current := l.restore()
		_ = current.SetDeadline(time.Now().Add(checkInterval))
		if conn, err := current.Accept(); !errors.Is(err, os.ErrDeadlineExceeded) {
			return conn, err
		}
	}
}

// restore returns the listener that the path leads to, as far as it can make one.
func (l *listener) restore() *net.UnixListener {
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, err := os.Lstat(l.path); errors.Is(err, fs.ErrNotExist) && !l.closed {
		if fresh, err := bindPrivately(l.path); err == nil {
			_ = l.current.Close()
			l.current = fresh
		}
	}
	return l.current
}

func (l *listener) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.closed {
		l.closed = true
		_ = os.Remove(l.path)
	}
	return l.current.Close()
}
