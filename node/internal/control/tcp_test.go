package control_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/socket"
	"github.com/foggara/foggara/node/internal/control"
)

func TestTCPNeedsTheToken(t *testing.T) {
	s := newSidecars(t, "a")[0]
	for _, authorization := range []string{"", "Bearer", token, "Basic " + token, "Bearer " + token[1:], "Bearer " + token + "x"} {
		status, answer := s.post(t, authorization, "LogService/Create", `{"name": "blocks"}`)
		require.Equal(t, http.StatusUnauthorized, status, authorization)
		require.Contains(t, answer, "unauthenticated")
	}
	require.Empty(t, s.Logs().Logs())
	status, answer := s.post(t, "bearer "+token, "NodeService/Status", "")
	require.Equal(t, http.StatusOK, status)
	require.Contains(t, answer, s.ID().String())

	for _, cfg := range []control.Config{
		{TCP: "127.0.0.1:0"},
		{TCP: "127.0.0.1:0", Token: "short"},
		{TCP: s.server.TCPAddr().String(), Token: token},
	} {
		cfg.Home = t.TempDir()
		_, err := control.Serve(control.Backend{}, cfg)
		require.ErrorContains(t, err, "control API")
		require.NoFileExists(t, socket.Path(cfg.Home))
	}
}
