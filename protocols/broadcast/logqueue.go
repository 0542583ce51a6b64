package broadcast

import (
	"context"

	logging "github.com/ipfs/go-log/v2"

	"github.com/foggara/foggara/protocols/broadcast/internal/feed"
)

var log = logging.Logger("foggara/broadcast")

// logLater writes a line on another goroutine, in order, so that a slow log
// holds up nobody who needs mu. Lines past a bound are lost. It needs mu.
func (s *Service) logLater(write func(string, ...any), message string, fields ...any) {
	if len(s.unlogged) >= feed.MaxEvents {
		return
	}
	if s.unlogged = append(s.unlogged, func() { write(message, fields...) }); len(s.unlogged) == 1 {
		s.tasks.Go(s.writeLog)
	}
}

func (s *Service) writeLog(context.Context) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for ; len(s.unlogged) > 0; s.unlogged = s.unlogged[1:] {
		write := s.unlogged[0]
		s.mu.Unlock()
		write()
		s.mu.Lock()
	}
	s.unlogged = nil
}
