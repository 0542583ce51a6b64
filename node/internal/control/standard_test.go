package control_test

import (
	"net/http"
	"testing"

	"connectrpc.com/connect"
	"connectrpc.com/grpcreflect"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/reflect/protoreflect"
)

func TestReflectionDescribesEveryServiceAndEachIsHealthy(t *testing.T) {
	s := newSidecars(t, "a")[0]
	stream := grpcreflect.NewClient(s.client, "http://foggara", connect.WithGRPC()).NewStream(t.Context())
	defer func() { _, _ = stream.Close() }()
	names, err := stream.ListServices()
	require.NoError(t, err)
	require.Subset(t, names, []protoreflect.FullName{"foggara.v1.NodeService", "foggara.v1.LogService", "grpc.health.v1.Health"})
	for _, name := range names {
		files, err := stream.FileContainingSymbol(name)
		require.NoError(t, err, name)
		require.NotEmpty(t, files)
	}
	check := func(service string) (int, string) {
		return s.postTo(t, "Bearer "+token, "grpc.health.v1.Health/Check", `{"service": "`+service+`"}`)
	}
	for _, service := range []string{"", "foggara.v1.LogService"} {
		status, body := check(service)
		require.Equal(t, http.StatusOK, status)
		require.Regexp(t, `"(SERVING_STATUS_)?SERVING"`, body)
	}
	status, _ := check("foggara.v1.Absent")
	require.Equal(t, http.StatusNotFound, status)
}
