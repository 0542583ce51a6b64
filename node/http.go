package node

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"runtime/pprof"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/net/netutil"

	"github.com/foggara/foggara/internal/text"
	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/node/internal/httpserve"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/cascade"
)

const (
	maxHTTPConns      = 64
	maxProfileSeconds = 120
)

// HTTPAddr returns where metrics are served, or nil if Config.HTTP is empty.
func (n *Node) HTTPAddr() net.Addr { return n.httpAddr }

func (n *Node) startHTTP() error {
	if n.cfg.HTTP == "" {
		return nil
	}
	listener, err := net.Listen("tcp", n.cfg.HTTP)
	if err != nil {
		return listenError(n.cfg.HTTP+" for HTTP", err)
	}
	n.httpAddr = listener.Addr()

	n.registry.MustRegister(n.Metrics(), collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(n.registry, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { reply(w, http.StatusOK, "ok") })
	mux.HandleFunc("GET /readyz", n.serveReadiness)
	if n.cfg.Pprof {
		mux.HandleFunc("GET /debug/pprof/{name...}", serveProfile)
	}

	server := &http.Server{Handler: mux, ReadTimeout: 10 * time.Second, WriteTimeout: (maxProfileSeconds + 30) * time.Second, IdleTimeout: 2 * time.Minute}
	n.spawn(func(ctx context.Context) {
		if err := httpserve.Run(ctx, server, netutil.LimitListener(listener, maxHTTPConns)); err != nil {
			n.warnings.set("http", "the HTTP listener has failed, restart the node: "+err.Error())
		}
	})
	return nil
}

// reply answers in plain text, a line each, whatever the lines hold.
func reply(w http.ResponseWriter, status int, lines ...string) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	for _, line := range lines {
		_, _ = fmt.Fprintln(w, text.Clean(line))
	}
}

// numberParam returns a query parameter from 0 to most, or answers the request.
func numberParam(w http.ResponseWriter, r *http.Request, name string, fallback, most int) (int, bool) {
	if !r.URL.Query().Has(name) {
		return fallback, true
	}
	v, err := strconv.Atoi(r.URL.Query().Get(name))
	if err != nil || v < 0 || v > most {
		reply(w, http.StatusBadRequest, fmt.Sprintf("%s must be a whole number from 0 to %d", name, most))
		return 0, false
	}
	return v, true
}

func (n *Node) serveReadiness(w http.ResponseWriter, r *http.Request) {
	validators, ok := numberParam(w, r, "validators", -1, peerstore.MaxValidators)
	if !ok {
		return
	}
	if reasons := n.unready(validators); len(reasons) > 0 {
		reply(w, http.StatusServiceUnavailable, reasons...)
		return
	}
	reply(w, http.StatusOK, "ok")
}

// unready says why the node cannot do its job. A negative count asks a validator
// to reach one other, if there is one; what makes a quorum is the engine's business.
func (n *Node) unready(validators int) (reasons []string) {
	if n.isolated() {
		reasons = append(reasons, "no peer is connected")
	}

	self, targets := n.identity.View().Self(), n.broadcaster.Targets()
	if !self.Key.IsZero() && self.Err != nil {
		reasons = append(reasons, self.Err.Error())
	}
	if validators < 0 && slices.Contains(targets, self.Key) {
		validators = min(len(targets)-1, 1)
	}
	if reached := n.broadcaster.ReachableValidatorCount(targets); reached < validators {
		reasons = append(reasons, fmt.Sprintf("%d validators are reachable, and %d are needed", reached, validators))
	}

	for _, l := range n.logs.Logs() {
		if problem := logProblem(l.Status()); problem != "" {
			reasons = append(reasons, problem)
		}
	}
	return reasons
}

// isolated reports whether the node has somebody to dial, and no member.
func (n *Node) isolated() bool {
	now := n.inForce()
	other := func(addr multiaddr.Multiaddr) bool { _, id := peer.SplitAddr(addr); return id != n.ID() }
	// A bootstrap peer must be ready before anybody can reach it.
	seed := slices.ContainsFunc(now.network.Bootstrap, func(addr multiaddr.Multiaddr) bool { return !other(addr) })
	return (now.settings.hidden() || !seed && slices.ContainsFunc(now.bootstrapAddrs(), other)) && len(n.membership.Members()) == 0
}

// logProblem describes a state that will not pass by waiting, or is empty.
func logProblem(s cascade.Status) string {
	switch {
	case s.Fault != "":
		return fmt.Sprintf("log %s: %s", s.Name, s.Fault)
	case s.State == cascade.StateDiverged, s.State == cascade.StatePruned:
		return fmt.Sprintf("log %s is %s: %s", s.Name, s.State, s.Reason)
	}
	return ""
}

// serveProfile stands in for net/http/pprof, whose import would put profiles on
// the default mux of every program that embeds a node.
func serveProfile(w http.ResponseWriter, r *http.Request) {
	name := r.PathValue("name")
	if profile := pprof.Lookup(name); profile != nil {
		if debug, ok := numberParam(w, r, "debug", 0, 2); ok {
			_ = profile.WriteTo(w, debug)
		}
		return
	}
	if name != "profile" {
		names := []string{"profile"}
		for _, p := range pprof.Profiles() {
			names = append(names, p.Name())
		}
		status := http.StatusNotFound
		if name == "" {
			status = http.StatusOK
		}
		reply(w, status, "profiles under /debug/pprof/: "+strings.Join(names, ", "))
		return
	}
	seconds, ok := numberParam(w, r, "seconds", 30, maxProfileSeconds)
	if !ok {
		return
	}
	if err := pprof.StartCPUProfile(w); err != nil {
		reply(w, http.StatusConflict, err.Error())
		return
	}
	defer pprof.StopCPUProfile()
	wait.Sleep(r.Context(), time.Duration(seconds)*time.Second)
}
