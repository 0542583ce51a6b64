package node

import (
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/multiformats/go-multiaddr"

	"github.com/foggara/foggara/internal/text"
	"github.com/foggara/foggara/internal/tomlfile"
	"github.com/foggara/foggara/protocols/broadcast"
	"github.com/foggara/foggara/protocols/cascade"
	"github.com/foggara/foggara/protocols/heads"
)

const (
	maxCount = 1 << 30
	// minSize catches a size whose unit was forgotten.
	minSize = 1 << 10

	// The protocols refuse what lies beyond these too, but cannot name the line.
	maxOrigins    = 4096
	minHeartbeat  = 50 * time.Millisecond
	minLogTimeout = 2 * time.Second
)

// settings is what a config.toml says.
type settings struct {
	Config
	logging   Logging
	tokenFile string
}

// configFile is config.toml. docs/configuration.md describes each key.
type configFile struct {
	Listen    *[]string `toml:"listen"`
	Announce  []string  `toml:"announce"`
	Bootstrap []string  `toml:"bootstrap"`
	Peers     struct {
		Max     *int64   `toml:"max"`
		Trusted []string `toml:"trusted"`
		DHT     *bool    `toml:"dht"`
	} `toml:"peers"`
	Identity struct {
		Grace scalar `toml:"grace"`
	} `toml:"identity"`
	Messages messagesTable `toml:"messages"`
	Heads    headsTable    `toml:"heads"`
	Logs     logsTable     `toml:"logs"`
	Control  struct {
		Listen    string `toml:"listen"`
		TokenFile string `toml:"token_file"`
	} `toml:"control"`
	HTTP struct {
		Listen string `toml:"listen"`
		Pprof  bool   `toml:"pprof"`
	} `toml:"http"`
	Logging struct {
		Level  string `toml:"level"`
		Format string `toml:"format"`
	} `toml:"logging"`
}

type messagesTable struct {
	QueueMessages *int64 `toml:"queue_messages"`
	QueueBytes    scalar `toml:"queue_bytes"`
	InboxBytes    scalar `toml:"inbox_bytes"`
	RateLimit     *int64 `toml:"rate_limit"`
	Heartbeat     scalar `toml:"heartbeat"`
	Timeout       scalar `toml:"timeout"`
	FlushTimeout  scalar `toml:"flush_timeout"`
}

type headsTable struct {
	MaxTopics        *int64 `toml:"max_topics"`
	MaxOrigins       *int64 `toml:"max_origins"`
	MaxBytes         scalar `toml:"max_bytes"`
	Fanout           *int64 `toml:"fanout"`
	TTL              *int64 `toml:"ttl"`
	SeenIDs          *int64 `toml:"seen_ids"`
	AnnounceInterval scalar `toml:"announce_interval"`
	RepairInterval   scalar `toml:"repair_interval"`
}

type logsTable struct {
	Follow         *bool    `toml:"follow"`
	Skip           []string `toml:"skip"`
	RetainBytes    scalar   `toml:"retain_bytes"`
	MaxFollowers   *int64   `toml:"max_followers"`
	MaxAbsentSlots *int64   `toml:"max_absent_slots"`
	LagCap         scalar   `toml:"lag_cap"`
	SlotExpiry     scalar   `toml:"slot_expiry"`
	Timeout        scalar   `toml:"timeout"`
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
	var raw configFile
	file, err := tomlfile.Decode(name, data, &raw)
	if err != nil {
		return nil, err
	}
	v := &values{file: file}
	off := func(b *bool) bool { return b != nil && !*b }
	s := &settings{logging: Logging(raw.Logging), tokenFile: raw.Control.TokenFile, Config: Config{
		Announce:    parseList(v, "announce", raw.Announce, parseAnnounceAddr),
		Bootstrap:   parseList(v, "bootstrap", raw.Bootstrap, ParsePeerAddr),
		MaxPeers:    v.count("peers.max", raw.Peers.Max, 1, maxCount),
		Trusted:     parseList(v, "peers.trusted", raw.Peers.Trusted, parsePeerID),
		NoDHT:       off(raw.Peers.DHT),
		Grace:       v.duration("identity.grace", raw.Identity.Grace, 0),
		Broadcast:   raw.Messages.parse(v),
		Heads:       raw.Heads.parse(v),
		Cascade:     raw.Logs.parse(v),
		NoFollow:    off(raw.Logs.Follow),
		SkipLogs:    raw.Logs.Skip,
		RetainBytes: v.size("logs.retain_bytes", raw.Logs.RetainBytes, minSize),
		ControlTCP:  parseOne(v, "control.listen", raw.Control.Listen, parseHostPort),
		HTTP:        parseOne(v, "http.listen", raw.HTTP.Listen, parseHostPort),
		Pprof:       raw.HTTP.Pprof,
	}}
	if raw.Listen != nil {
		s.Listen = append([]multiaddr.Multiaddr{}, parseList(v, "listen", *raw.Listen, parseListenAddr)...)
	}
	v.check("bootstrap", checkBootstrap(s.Bootstrap))
	parseOne(v, "logging.level", s.logging.Level, parseLogLevels)
	parseOne(v, "logging.format", s.logging.Format, parseLogFormat)
	if s.ControlTCP != "" && s.tokenFile == "" {
		v.check("control.listen", errors.New("whoever reaches the control API speaks as this node: add token_file, a file with a long random token"))
	}
	if s.Pprof && s.HTTP == "" {
		v.check("http.pprof", errors.New(`pprof needs the HTTP listener: add listen = "127.0.0.1:9747" under [http]`))
	}
	if v.err != nil {
		return nil, v.err
	}
	return s, nil
}

func (t messagesTable) parse(v *values) broadcast.Config {
	heartbeat := v.duration("messages.heartbeat", t.Heartbeat, minHeartbeat)
	return broadcast.Config{
		QueueMessages: v.count("messages.queue_messages", t.QueueMessages, 1, maxCount),
		QueueBytes:    int(v.size("messages.queue_bytes", t.QueueBytes, minSize)),
		InboxBytes:    int(v.size("messages.inbox_bytes", t.InboxBytes, minSize)),
		RateLimit:     v.count("messages.rate_limit", t.RateLimit, 0, maxCount),
		Heartbeat:     heartbeat,
		Timeout:       v.duration("messages.timeout", t.Timeout, 3*max(heartbeat, minHeartbeat)),
		FlushTimeout:  v.duration("messages.flush_timeout", t.FlushTimeout, 0),
	}
}

func (t headsTable) parse(v *values) heads.ServiceConfig {
	return heads.ServiceConfig{
		MaxTopics:        v.count("heads.max_topics", t.MaxTopics, 1, maxCount),
		MaxOrigins:       v.count("heads.max_origins", t.MaxOrigins, 1, maxOrigins),
		MaxBytes:         int(v.size("heads.max_bytes", t.MaxBytes, minSize)),
		Fanout:           v.count("heads.fanout", t.Fanout, 1, maxCount),
		TTL:              v.count("heads.ttl", t.TTL, 1, maxCount),
		SeenIDs:          v.count("heads.seen_ids", t.SeenIDs, 1, maxCount),
		AnnounceInterval: v.duration("heads.announce_interval", t.AnnounceInterval, 0),
		RepairInterval:   v.duration("heads.repair_interval", t.RepairInterval, 0),
	}
}

func (t logsTable) parse(v *values) cascade.Config {
	return cascade.Config{
		MaxFollowers:   v.count("logs.max_followers", t.MaxFollowers, 1, maxCount),
		MaxAbsentSlots: v.count("logs.max_absent_slots", t.MaxAbsentSlots, 1, maxCount),
		LagCap:         v.size("logs.lag_cap", t.LagCap, minSize),
		SlotExpiry:     v.duration("logs.slot_expiry", t.SlotExpiry, 0),
		Timeout:        v.duration("logs.timeout", t.Timeout, minLogTimeout),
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
