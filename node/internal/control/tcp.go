package control

import (
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"

	"connectrpc.com/connect"
	"golang.org/x/net/netutil"
)

const (
	minTokenLength = 16
	maxTCPConns    = 256
)

func listenTCP(addr, token string) (net.Listener, error) {
	if len(token) < minTokenLength {
		return nil, fmt.Errorf("the control API on TCP needs a token of at least %d characters: make one with openssl rand -hex 32", minTokenLength)
	}
	l, err := net.Listen("tcp", addr)
	if err != nil {
		return nil, fmt.Errorf("the control API cannot listen: %w: choose a free host:port", err)
	}
	return netutil.LimitListener(l, maxTCPConns), nil
}

// requireToken refuses a request without the token before reading its body.
func requireToken(token string, next http.Handler) http.Handler {
	// Comparing hashes hides the token's length as well as its bytes.
	want := sha256.Sum256([]byte(token))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		scheme, presented, _ := strings.Cut(r.Header.Get("Authorization"), " ")
		got := sha256.Sum256([]byte(presented))
		if strings.EqualFold(scheme, "Bearer") && subtle.ConstantTimeCompare(got[:], want[:]) == 1 {
			next.ServeHTTP(w, r)
			return
		}
		w.Header().Set("WWW-Authenticate", "Bearer")
		// A refused client must not keep one of the few connections.
		w.Header().Set("Connection", "close")
		err := errors.New(`the token is missing or wrong: send the header "Authorization: Bearer TOKEN"`)
		_ = connect.NewErrorWriter().Write(w, r, connect.NewError(connect.CodeUnauthenticated, err))
	})
}
