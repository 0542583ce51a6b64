package control

import (
	"net/http"
	"strings"

	"connectrpc.com/connect"
	"connectrpc.com/grpchealth"
	"connectrpc.com/grpcreflect"
)

// services is a mux that knows which services it routes.
type services struct {
	http.ServeMux
	names []string
}

func (s *services) Handle(path string, handler http.Handler) {
	s.names = append(s.names, strings.Trim(path, "/"))
	s.ServeMux.Handle(path, handler)
}

// addStandard adds gRPC's health and reflection for the services so far. All are
// healthy, since the API starts last and stops first.
func (s *services) addStandard(opts connect.HandlerOption) {
	s.Handle(grpchealth.NewHandler(grpchealth.NewStaticChecker(s.names...), opts))
	reflector := grpcreflect.NewStaticReflector(s.names...)
	s.Handle(grpcreflect.NewHandlerV1(reflector, opts))
	s.Handle(grpcreflect.NewHandlerV1Alpha(reflector, opts))
}
