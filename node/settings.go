package node

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/foggara/foggara/internal/size"
	"github.com/foggara/foggara/internal/text"
	"github.com/foggara/foggara/internal/tomlfile"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/coded"
	"github.com/foggara/foggara/protocols/flow"
	"github.com/foggara/foggara/protocols/gossip"
)

const (
	maxCount = 1 << 30

	// The protocols refuse what lies beyond these too, but cannot name the line.
	maxOrigins    = 4096
	minHeartbeat  = 50 * time.Millisecond
	minLogTimeout = 2 * time.Second
)

// Where a setting came from, if not from config.toml.
const (
	sourceDefault     = "default"
	sourceGiven       = "flag or program"
	sourceEnvironment = "environment"
)

// settings is what a config.toml says, what a program gave, or one over the other.
type settings struct {
	Config
	logging   Logging
	tokenFile string

	logs    bool              // whether the process takes its logging from here
	sources map[string]string // by key, for those that are set
}

// table lists every key of config.toml with its field in s, its default and its
// check. docs/configuration.md describes each.
func (s *settings) table() []setting {
	messages, heads, logs := &s.Broadcast, &s.Heads, &s.Cascade
	return []setting{
		listSetting("listen", &s.Listen, parseListenAddr),
		listSetting("announce", &s.Announce, parseAnnounceAddr),
		listSetting("bootstrap", &s.Bootstrap, parseBootstrapAddr),
		listSetting("sentries", &s.Sentries, ParsePeerAddr),
		sizeSetting("memory", &s.Memory, flow.DefaultMemory),

		textSetting("websocket.cert_file", &s.WebSocket.CertFile, "", anyText),
		textSetting("websocket.key_file", &s.WebSocket.KeyFile, "", anyText),
		textSetting("websocket.ca_file", &s.WebSocket.CAFile, "", anyText),

		countSetting("peers.max", &s.MaxPeers, DefaultMaxPeers, 1, maxCount),
		listSetting("peers.trusted", &s.Trusted, parsePeerID),
		boolSetting("peers.dht", &s.NoDHT, true),
		boolSetting("peers.prefer_tcp", &s.PreferTCP, false),
		listSetting("relay.serve", &s.Serve, parsePeerID),
		boolSetting("relay.validators", &s.NoRelay, true),
		timeSetting("identity.grace", &s.Grace, peerstore.DefaultGrace, 0),

		countSetting("messages.queue_messages", &messages.QueueMessages, 16384, 1, maxCount),
		sizeSetting("messages.queue_bytes", &messages.QueueBytes, 32<<20),
		sizeSetting("messages.inbox_bytes", &messages.InboxBytes, flow.DefaultBuffer),
		countSetting("messages.rate_limit", &messages.RateLimit, 0, 0, maxCount),
		timeSetting("messages.heartbeat", &messages.Heartbeat, cmp.Or(min(2*time.Second, messages.Timeout/3), 2*time.Second), minHeartbeat),
		timeSetting("messages.timeout", &messages.Timeout, max(7*time.Second, 3*messages.Heartbeat), 0),
		timeSetting("messages.flush_timeout", &messages.FlushTimeout, 3*time.Second, 0),

		sizeSetting("coded.max_payload", &s.Coded.MaxPayload, coded.DefaultMaxPayload),
		sizeSetting("coded.inbox_bytes", &s.Coded.InboxBytes, 64<<20),

		countSetting("heads.max_topics", &heads.MaxTopics, 256, 1, maxCount),
		countSetting("heads.max_origins", &heads.MaxOrigins, 2048, 1, maxOrigins),
		sizeSetting("heads.max_bytes", &heads.MaxBytes, 8<<20),
		countSetting("heads.fanout", &heads.Fanout, 3, 1, maxCount),
		countSetting("heads.ttl", &heads.TTL, 6, 1, maxCount),
		countSetting("heads.seen_ids", &heads.SeenIDs, 1000, 1, maxCount),
		timeSetting("heads.announce_interval", &heads.AnnounceInterval, 100*time.Millisecond, 0),
		timeSetting("heads.repair_interval", &heads.RepairInterval, 3*time.Second, 0),

		boolSetting("pubsub.relay", &s.Gossip.NoRelay, true),
		sizeSetting("pubsub.rate", &s.Gossip.Rate, gossip.DefaultRate),

		boolSetting("logs.follow", &s.NoFollow, true),
		listSetting("logs.skip", &s.SkipLogs, anyText),
		sizeSetting("logs.retain_bytes", &s.RetainBytes, 0),
		countSetting("logs.max_followers", &logs.MaxFollowers, 16, 1, maxCount),
		countSetting("logs.max_absent_slots", &logs.MaxAbsentSlots, 64, 1, maxCount),
		sizeSetting("logs.lag_cap", &logs.LagCap, 1<<30),
		timeSetting("logs.slot_expiry", &logs.SlotExpiry, 24*time.Hour, 0),
		countSetting("logs.max_snapshots", &logs.MaxSnapshots, 2, 1, maxCount),
		boolSetting("logs.hold_snapshots", &logs.NoSnapshots, true),
		timeSetting("logs.timeout", &logs.Timeout, 6*time.Second, minLogTimeout),

		textSetting("control.listen", &s.ControlTCP, "", parseHostPort),
		textSetting("control.token_file", &s.tokenFile, "", anyText),
		textSetting("http.listen", &s.HTTP, "", parseHostPort),
		boolSetting("http.pprof", &s.Pprof, false),
		textSetting("logging.level", &s.logging.Level, "info", checkedBy(parseLogLevels)),
		textSetting("logging.format", &s.logging.Format, "text", checkedBy(parseLogFormat)),
	}
}

// checkTogether holds the rules that span several keys, or a whole list.
func (s *settings) checkTogether(v *values) {
	v.check("bootstrap", checkBootstrap(s.Bootstrap))
	v.check("sentries", s.checkSentries())
	v.check("messages.timeout", atLeast("messages.timeout", s.Broadcast.Timeout, 3*max(s.Broadcast.Heartbeat, minHeartbeat)))
	if s.Coded.MaxPayload > coded.PayloadLimit {
		v.check("coded.max_payload", errors.New(`coded.max_payload is too large: write at most "128MiB"`))
	}
	if s.Memory != 0 && s.Memory < flow.MinMemory {
		v.check("memory", fmt.Errorf("memory is too small: write %q or more", size.Format(flow.MinMemory)))
	}
	if s.ControlTCP != "" && s.tokenFile == "" {
		v.check("control.listen", errors.New("whoever reaches the control API speaks as this node: add token_file, a file with a long random token"))
	}
	if s.Pprof && s.HTTP == "" {
		v.check("http.pprof", errors.New(`pprof needs the HTTP listener: add listen = "127.0.0.1:9747" under [http]`))
	}
}

// over returns s with what it leaves zero taken from file, or else the default.
func (s settings) over(file settings) *settings {
	written, given := file.table(), s.sources
	s.sources = map[string]string{}
	for i, own := range s.table() {
		switch key := own.key; {
		case strings.HasPrefix(key, "logging.") && !s.logs:
		case !own.field.IsZero() || slices.Contains(s.IgnoreFile, key):
			s.sources[key] = cmp.Or(given[key], sourceGiven)
		case file.sources[key] == "", key == "control.listen" && !s.Control: // an embedded node opens no port unasked
			s.sources[key] = sourceDefault
		default:
			own.field.Set(written[i].field)
			s.sources[key] = configName
		}
	}
	// A new table, since some defaults follow other settings.
	for _, own := range s.table() {
		if own.field.IsZero() {
			own.field.Set(own.fallback)
		}
	}
	return &s
}

func (s *settings) list() (all []Setting) {
	for _, entry := range s.table() {
		if source := s.sources[entry.key]; source != "" {
			all = append(all, Setting{entry.key, entry.show(), source})
		}
	}
	return all
}

func checkKeys(keys []string) error {
	for _, key := range keys {
		if !slices.ContainsFunc(new(settings).table(), func(s setting) bool { return s.key == key }) {
			return fmt.Errorf(`IgnoreFile has %q, which is no key of config.toml: write one such as "peers.dht"`, key)
		}
	}
	return nil
}

// settings reads config.toml, which is optional.
func (h *Home) settings() (*settings, error) {
	if !h.has(configName) {
		return &settings{}, nil
	}
	data, err := tomlfile.Read(h.path(configName))
	if err != nil {
		return nil, fmt.Errorf("cannot read the settings: %w", err)
	}
	return parseSettings(h.path(configName), data)
}

func parseSettings(name string, data []byte) (*settings, error) {
	s := &settings{sources: map[string]string{}}
	table := s.table()
	raw := reflect.New(fileType(table, ""))
	file, err := tomlfile.Decode(name, data, raw.Interface())
	if err != nil {
		return nil, err
	}
	v := &values{file: file}
	for _, entry := range table {
		if entry.readFrom(v, raw.Elem()) {
			s.sources[entry.key] = configName
		}
	}
	s.checkTogether(v)
	return s, v.err
}

func anyText(s string) (string, error) { return s, nil }

// checkedBy keeps the text that parse accepts.
func checkedBy[T any](parse func(string) (T, error)) func(string) (string, error) {
	return func(s string) (string, error) {
		_, err := parse(s)
		return s, err
	}
}

func parseHostPort(s string) (string, error) {
	if s = strings.TrimSpace(s); s == "" {
		return "", nil
	}
	_, port, err := net.SplitHostPort(s)
	if _, bad := strconv.ParseUint(port, 10, 16); err != nil || bad != nil {
		return "", fmt.Errorf(`%q is not a host and a port: write it as "127.0.0.1:9747"`, s)
	}
	return s, nil
}

// token reads the control token. A relative path starts at the home.
func (s *settings) token(home string) (string, error) {
	path := s.tokenFile
	if !filepath.IsAbs(path) {
		path = filepath.Join(home, path)
	}
	data, err := tomlfile.Read(path)
	if err == nil {
		data, err = text.Decode(data)
	}
	if err != nil {
		return "", fmt.Errorf("cannot read control.token_file (write a long random token to it): %w", err)
	}
	return strings.TrimSpace(string(data)), nil
}
