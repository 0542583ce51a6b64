// Package control serves a node's control API, as gRPC and as JSON.
//
// Whoever reaches it speaks as the node, so it listens on a Unix socket for
// the home's owner, and on TCP only if asked and with a token. It does not
// encrypt: a TCP listener belongs on loopback or behind a tunnel.
package control

import (
	"context"
	"errors"
	"math"
	"net"
	"net/http"
	"time"

	"connectrpc.com/connect"
	logging "github.com/ipfs/go-log/v2"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"

	"github.com/foggara/foggara/api/foggara/v1/foggarav1connect"
	"github.com/foggara/foggara/internal/socket"
	"github.com/foggara/foggara/internal/tasks"
	"github.com/foggara/foggara/node/internal/httpserve"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/broadcast"
	"github.com/foggara/foggara/protocols/cascade"
	"github.com/foggara/foggara/protocols/coded"
	"github.com/foggara/foggara/protocols/direct"
	"github.com/foggara/foggara/protocols/gossip"
	"github.com/foggara/foggara/protocols/heads"
	"github.com/foggara/foggara/protocols/membership"
)

var log = logging.Logger("foggara/control")

const (
	// maxRequestBytes fits a 16 MiB payload in base64.
	maxRequestBytes = 32 << 20
	// maxRequestItems bounds the messages or records of one request.
	maxRequestItems = 1 << 16
	// A streamed response holds at most maxBatchItems, and at most
	// maxBatchBytes unless it is a single item.
	maxBatchItems = 1024
	maxBatchBytes = 1 << 20

	headerTimeout = 10 * time.Second
	idleTimeout   = 5 * time.Minute
)

// Backend is the node that the API controls.
type Backend struct {
	Host        host.Host
	Identity    *peerstore.Store
	Membership  *membership.Service
	Broadcaster *broadcast.Service
	Coded       *coded.Service
	Direct      *direct.Service
	Heads       *heads.Service
	Gossip      *gossip.Service
	Logs        *cascade.Service
	Admin       foggarav1connect.AdminServiceHandler
	// Dial is the node's Connect, and also says which peer it reached.
	Dial func(context.Context, multiaddr.Multiaddr) (peer.ID, error)
	// NetworkLogs returns the logs of network.toml, followed or not.
	NetworkLogs func() []cascade.LogConfig
	// Node does what involves more than one protocol, or the home directory.
	Node interface {
		Addrs() []multiaddr.Multiaddr
		Warnings() []string
	}
}

// Config says where to listen.
type Config struct {
	// Home is the directory of the control socket. Empty means no socket.
	Home string
	// TCP is a host:port for a second listener. Empty means none.
	TCP string
	// Token is the bearer token that TCP clients must present.
	Token string
}

// Server is a running control API.
type Server struct {
	tasks   *tasks.Group // listeners, calls, and the helpers of calls
	tcpAddr net.Addr
}

// Serve starts the API. The backend must be ready for every call.
func Serve(b Backend, cfg Config) (*Server, error) {
	s := &Server{tasks: tasks.New(context.Background())}
	opts := connect.WithHandlerOptions(
		connect.WithReadMaxBytes(maxRequestBytes),
		// Clients offer gzip by default, which only slows a local socket.
		connect.WithCompressMinBytes(math.MaxInt),
		connect.WithCodec(protoCodec{}),
		connect.WithCodec(jsonCodec("json")),
		connect.WithCodec(jsonCodec("json; charset=utf-8")),
		connect.WithInterceptors(errorMapper{s.tasks.Context()}),
		connect.WithRecover(reportPanic),
	)
	topics, err := openTopics(b.Heads, cfg.Home)
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	mux := &services{}
	if b.Admin != nil {
		mux.Handle(foggarav1connect.NewAdminServiceHandler(b.Admin, opts))
	}
	mux.Handle(foggarav1connect.NewNodeServiceHandler(nodeService{b}, opts))
	mux.Handle(foggarav1connect.NewValidatorsServiceHandler(&validatorsService{Backend: b}, opts))
	mux.Handle(foggarav1connect.NewMessagesServiceHandler(messagesService{b, s.tasks}, opts))
	if s := (codedService{b}); b.Coded != nil {
		mux.Handle(foggarav1connect.NewCodedServiceHandler(s, opts, connect.WithReadMaxBytes(s.requestBytes())))
	}
	mux.Handle(foggarav1connect.NewDirectServiceHandler(&directService{Backend: b, tasks: s.tasks}, opts))
	mux.Handle(foggarav1connect.NewChannelsServiceHandler(channelsService{b}, opts))
	mux.Handle(foggarav1connect.NewPeeringsServiceHandler(channelsService{b}, opts))
	mux.Handle(foggarav1connect.NewHeadsServiceHandler(headsService{b, topics}, opts))
	mux.Handle(foggarav1connect.NewPubSubServiceHandler(pubsubService{b.Gossip}, opts))
	mux.Handle(foggarav1connect.NewLogServiceHandler(logService{b}, opts))
	mux.Handle(foggarav1connect.NewLogAdminServiceHandler(logAdminService{logService{b}}, opts))
	mux.Handle(foggarav1connect.NewSnapshotServiceHandler(snapshotService{logService{b}}, opts))

	mux.addStandard(opts)
	if err := s.listen(cfg, s.track(mux)); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *Server) listen(cfg Config, handler http.Handler) error {
	if cfg.TCP != "" {
		l, err := listenTCP(cfg.TCP, cfg.Token)
		if err != nil {
			return err
		}
		s.tcpAddr = l.Addr()
		s.serve(l, requireToken(cfg.Token, handler))
	}
	if cfg.Home != "" {
		l, err := socket.Listen(cfg.Home)
		if err != nil {
			return err
		}
		s.serve(l, handler)
	}
	return nil
}

func (s *Server) serve(l net.Listener, handler http.Handler) {
	srv := &http.Server{Handler: handler, Protocols: new(http.Protocols), ReadHeaderTimeout: headerTimeout, IdleTimeout: idleTimeout}
	srv.Protocols.SetHTTP1(true)
	srv.Protocols.SetUnencryptedHTTP2(true)
	s.tasks.Go(func(ctx context.Context) {
		if err := httpserve.Run(ctx, srv, l); err != nil {
			log.Errorw("the control API stopped listening", "err", err)
		}
	})
}

// track makes Close end each call and wait for it.
func (s *Server) track(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !s.tasks.Enter() {
			_ = connect.NewErrorWriter().Write(w, r, errStopping())
			return
		}
		defer s.tasks.Exit()
		if r.ProtoMajor == 2 {
			// A call that waits for the client's next request does not watch its context.
			defer context.AfterFunc(s.tasks.Context(), func() { _ = r.Body.Close() })()
		}
		next.ServeHTTP(w, r)
	})
}

// TCPAddr returns the address of the TCP listener, or nil if there is none.
func (s *Server) TCPAddr() net.Addr { return s.tcpAddr }

// Close ends every call, removes the socket, and waits for the server's
// goroutines. Call it before closing the backend.
func (s *Server) Close() error {
	s.tasks.Stop()
	return nil
}
