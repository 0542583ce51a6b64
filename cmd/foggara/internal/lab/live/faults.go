package live

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/foggara/foggara/internal/socket"
	"github.com/foggara/foggara/testnet"
)

const (
	faultPath = "/foggara.testnet.v1/fault"
	maxFault  = 64 << 10
)

// Fault is one command for a running testnet.
type Fault struct {
	// Action is partition, heal, crash or restart.
	Action string `json:"action"`
	// Groups are a partition's sides. The other actions take all their nodes.
	Groups [][]string `json:"groups"`
}

// String returns the fault as it is typed.
func (f Fault) String() string {
	words := []string{f.Action}
	for _, group := range f.Groups {
		words = append(words, strings.Join(group, ","))
	}
	return strings.Join(words, " ")
}

func (f Fault) apply(ctx context.Context, n *testnet.Net) error {
	switch f.Action {
	case "partition":
		return n.Partition(f.Groups...)
	case "heal":
		n.Heal()
		return nil
	case "crash":
		return n.Crash(slices.Concat(f.Groups...)...)
	case "restart":
		return n.Restart(ctx, slices.Concat(f.Groups...)...)
	}
	return fmt.Errorf("unknown fault %q: use the same foggara as the testnet", f.Action)
}

// serveFaults listens on dir's socket, which only its owner can reach.
func serveFaults(n *testnet.Net, dir string, applied func(Fault)) (stop func(), err error) {
	listener, err := socket.Listen(dir)
	if err != nil {
		return nil, err
	}
	mux := http.NewServeMux()
	mux.HandleFunc("POST "+faultPath, func(w http.ResponseWriter, r *http.Request) {
		var f Fault
		err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxFault)).Decode(&f)
		if err == nil {
			err = f.apply(r.Context(), n)
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		applied(f)
	})
	server := &http.Server{Handler: mux, ReadTimeout: 10 * time.Second}
	served := make(chan struct{})
	go func() {
		defer close(served)
		_ = server.Serve(listener)
	}()
	return func() {
		_ = server.Shutdown(context.Background())
		<-served
	}, nil
}

// Inflict has the testnet that runs in dir apply a fault, and waits until it has.
func Inflict(ctx context.Context, dir string, f Fault) error {
	body, err := json.Marshal(f)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://testnet"+faultPath, bytes.NewReader(body))
	if err != nil {
		return err
	}
	transport := &http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(ctx context.Context, _, _ string) (net.Conn, error) { return socket.Dial(ctx, dir) },
	}
	notRunning := fmt.Errorf("no testnet runs in %s: give --dir the directory that foggara testnet printed", dir)
	response, err := transport.RoundTrip(request)
	if errors.Is(err, socket.ErrNotRunning) {
		return notRunning
	} else if err != nil {
		return err
	}
	defer response.Body.Close()
	switch response.StatusCode {
	case http.StatusOK:
		return nil
	case http.StatusBadRequest:
		reason, _ := io.ReadAll(io.LimitReader(response.Body, maxFault))
		return errors.New(strings.TrimSpace(string(reason)))
	}
	return notRunning // a node's home, most likely
}
