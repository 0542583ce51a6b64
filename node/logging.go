package node

import (
	"cmp"
	"fmt"
	stdlog "log"
	"net/url"
	"os"
	"strings"
	"sync"
	"sync/atomic"

	logging "github.com/ipfs/go-log/v2"
	"github.com/libp2p/go-libp2p/gologshim"
	"go.uber.org/zap"

	"github.com/foggara/foggara/internal/text"
	"github.com/foggara/foggara/node/internal/logqueue"
)

var log = logging.Logger("foggara/node")

// stderrScheme names stderrLog among go-log's outputs.
const stderrScheme = "foggara-stderr"

var (
	stderrLog = logqueue.New(os.Stderr, func(lines int) {
		log.Warnf("%d log lines were lost, since nothing read stderr", lines)
	})
	registerStderrLog = sync.OnceFunc(func() {
		_ = zap.RegisterSink(stderrScheme, func(*url.URL) (zap.Sink, error) { return stderrLog, nil })
	})
)

// warnWriter takes what libraries such as quic-go print with the standard logger.
type warnWriter struct{}

func (warnWriter) Write(line []byte) (int, error) {
	log.Warn(text.Clean(strings.TrimSpace(string(line))))
	return len(line), nil
}

// Logging says what a process logs to stderr.
type Logging struct {
	// Level is debug, info (the default), warn or error, for Foggara's loggers.
	// Other go-log loggers follow as in "info,dht=debug"; libp2p's stay at error.
	Level string
	// Format is text (the default) or json.
	Format string
}

// SetupLogging configures go-log/v2, and sends libp2p's logs and the standard
// logger's through it. Lines wait in a bounded queue, which Node.Close flushes,
// so that a reader of stderr cannot stall the node. Fields
// left empty come from GOLOG_LOG_LEVEL and GOLOG_LOG_FMT, then from the
// config.toml of home, which may be empty. Logging belongs to the process, so New
// leaves it alone: call this first, or set up go-log yourself.
func SetupLogging(home string, l Logging) error {
	file, err := (&Home{dir: home}).settings()
	if err != nil {
		return err
	}
	cfg := logging.GetConfig()
	if l.Format != "" || os.Getenv("GOLOG_LOG_FMT") == "" {
		if cfg.Format, err = parseLogFormat(cmp.Or(l.Format, file.logging.Format)); err != nil {
			return err
		}
	}
	if l.Level != "" || os.Getenv("GOLOG_LOG_LEVEL") == "" {
		if cfg.SubsystemLevels, err = parseLogLevels(cmp.Or(l.Level, file.logging.Level)); err != nil {
			return err
		}
	}
	if cfg.Stderr && cfg.URL == "" {
		registerStderrLog()
		cfg.Stderr, cfg.URL = false, stderrScheme+":"
	}
	logging.SetupLogging(cfg)
	stdlog.SetFlags(0)
	stdlog.SetOutput(warnWriter{})
	gologshim.SetDefaultHandler(logging.SlogHandler())
	processLogging.Store(&givenLogging{home, l})
	return nil
}

// givenLogging is the arguments of SetupLogging.
type givenLogging struct {
	home string
	Logging
}

var processLogging atomic.Pointer[givenLogging]

// givenSettings returns cfg, with the logging that wins over its home's file.
func givenSettings(cfg Config) settings {
	s, l := settings{Config: cfg}, processLogging.Load()
	if s.logs = l != nil && l.home == cfg.Home; !s.logs {
		return s
	}
	s.logging = Logging{cmp.Or(l.Level, os.Getenv("GOLOG_LOG_LEVEL")), cmp.Or(l.Format, os.Getenv("GOLOG_LOG_FMT"))}
	s.sources = map[string]string{}
	for key, flag := range map[string]string{"logging.level": l.Level, "logging.format": l.Format} {
		if flag == "" {
			s.sources[key] = sourceEnvironment
		}
	}
	return s
}

// setLogLevels takes a level that has been checked.
func setLogLevels(level string) {
	cfg := logging.GetConfig()
	cfg.SubsystemLevels, _ = parseLogLevels(level)
	logging.SetupLogging(cfg)
}

func parseLogFormat(s string) (logging.LogFormat, error) {
	switch strings.ToLower(strings.TrimSpace(s)) {
	case "", "text":
		return logging.PlaintextOutput, nil
	case "json":
		return logging.JSONOutput, nil
	}
	return 0, fmt.Errorf("unknown log format %q: use text or json", s)
}

// parseLogLevels returns the level of each logger that s speaks of.
func parseLogLevels(s string) (map[string]logging.LogLevel, error) {
	own, levels := logging.LevelInfo, map[string]logging.LogLevel{}
	for _, part := range strings.FieldsFunc(s, func(r rune) bool { return r == ',' || r == ' ' }) {
		name, word, named := strings.Cut(part, "=")
		if !named {
			word = name
		}
		level, err := logging.Parse(strings.ToLower(word))
		if err != nil {
			return nil, fmt.Errorf("unknown log level %q: use debug, info, warn or error", word)
		}
		if named {
			levels[name] = level
		} else {
			own = level
		}
	}
	for _, name := range logging.GetSubsystems() {
		if _, set := levels[name]; !set && strings.HasPrefix(name, "foggara/") {
			levels[name] = own
		}
	}
	return levels, nil
}
