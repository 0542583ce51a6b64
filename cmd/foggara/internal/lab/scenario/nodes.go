package scenario

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/multiformats/go-multiaddr"
	"github.com/pelletier/go-toml/v2"

	"github.com/foggara/foggara/cmd/foggara/internal/lab/traffic"
	"github.com/foggara/foggara/node"
	"github.com/foggara/foggara/protocols/broadcast"
)

// maxWeight keeps the sum of all weights far from overflowing.
const maxWeight = 1 << 53

// ownSettings would take a node off the simulated links, or belong to the process.
var ownSettings = []string{"listen", "announce", "bootstrap", "sentries", "relay.serve", "control", "http", "logging"}

// setting is a line of config.toml, and its path in the scenario.
type setting struct{ line, path string }

// nodeTables reads [settings] and each [[node]]. A later table wins.
func (p *parser) nodeTables(raw *file) {
	settings := map[string]map[string]setting{}
	common := p.settingsOf("settings", raw.Settings)
	for _, name := range p.nodes {
		settings[name] = maps.Clone(common)
	}
	p.weights = map[string]uint64{}
	for i, t := range raw.Nodes {
		path := fmt.Sprint("node.", i)
		p.keys(path, t, "a node table", "nodes", "weight settings")
		own := p.settingsOf(path+".settings", t.Settings)
		for _, name := range p.selection(path+".nodes", t.Nodes) {
			maps.Copy(settings[name], own)
		}
		if t.Weight == nil {
			continue
		}
		if *t.Weight < 1 || *t.Weight > maxWeight {
			p.fail(path+".weight", "weight is %d: write a number from 1 to %d", *t.Weight, int64(maxWeight))
		}
		for _, name := range p.validatorsOf(path+".nodes", t.Nodes) {
			p.weights[name] = uint64(*t.Weight)
		}
	}
	p.settings = map[string][]string{}
	checked := map[string]bool{"": true}
	for _, name := range p.nodes {
		var paths []string
		for _, key := range slices.Sorted(maps.Keys(settings[name])) {
			p.settings[name], paths = append(p.settings[name], settings[name][key].line), append(paths, settings[name][key].path)
		}
		if all := strings.Join(p.settings[name], "\n"); !checked[all] && p.err == nil {
			checked[all] = true
			p.checkSettings(all, paths)
		}
	}
}

func (p *parser) settingsOf(path string, table map[string]any) map[string]setting {
	out := map[string]setting{}
	for key, value := range flatten(table) {
		at := path + "." + key
		if slices.ContainsFunc(ownSettings, func(own string) bool { return key == own || strings.HasPrefix(key, own+".") }) {
			p.fail(at, "%s is for the testnet to set: remove it", key)
		}
		var line strings.Builder
		if err := toml.NewEncoder(&line).SetTablesInline(true).Encode(map[string]any{"v": value}); err != nil {
			p.fail(at, "%w", err)
		}
		out[key] = setting{key + strings.TrimSpace(line.String() + " ")[min(1, line.Len()):], at}
	}
	return out
}

// flatten joins the keys of nested tables with dots, in lower case.
func flatten(table map[string]any) map[string]any {
	out := map[string]any{}
	for key, value := range table {
		inner, nested := value.(map[string]any)
		if !nested {
			out[strings.ToLower(key)] = value
		}
		for rest, value := range flatten(inner) {
			out[strings.ToLower(key)+"."+rest] = value
		}
	}
	return out
}

var settingsError = regexp.MustCompile(`config\.toml:(\d+): (.*)`)

// checkSettings has a real home read the lines, so that there is one list of settings.
func (p *parser) checkSettings(lines string, paths []string) {
	dir, err := os.MkdirTemp("", "foggara-settings-")
	if err != nil {
		p.fail("settings", "%w", err)
		return
	}
	defer os.RemoveAll(dir)
	home, err := node.InitHome(dir, node.InitOptions{Listen: []multiaddr.Multiaddr{multiaddr.StringCast("/ip4/127.0.0.1/tcp/0")}})
	if err == nil {
		err = os.WriteFile(filepath.Join(dir, "config.toml"), []byte(lines), 0o600)
	}
	if err == nil {
		_, err = home.Listen()
	}
	if err == nil {
		return
	}
	path := paths[0]
	if found := settingsError.FindStringSubmatch(err.Error()); found != nil {
		line, _ := strconv.Atoi(found[1])
		path, err = paths[min(line, len(paths))-1], errors.New(found[2])
	}
	p.fail(path, "%w", err)
}

// writeSettings adds a node's settings to its home.
func (s *Scenario) writeSettings(name, home string) error {
	path := filepath.Join(home, "config.toml")
	own, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return os.WriteFile(path, append([]byte(strings.Join(s.settings[name], "\n")+"\n"), own...), 0o600)
}

func (s *Scenario) weight(name string) uint64 { return max(1, s.weights[name]) }

// faultyTables reads each [[faulty]].
func (p *parser) faultyTables(raw *file) {
	for i, t := range raw.Faulty {
		path := fmt.Sprint("faulty.", i)
		f := traffic.Fault{
			Does:  traffic.Behaviour(p.oneOf(path+".does", t.Does, "silent", "delay", "garbage", "flood", "equivocate")),
			Nodes: p.selection(path+".nodes", t.Nodes),
			Start: p.time(path+".start", t.Start, 0),
			Stop:  p.time(path+".stop", t.Stop, never),
		}
		needed, allowed := "does", "nodes count start stop"
		switch f.Does {
		case traffic.Delay:
			needed, f.By = "does by", p.time(path+".by", t.By, 0)
		case traffic.Flood:
			allowed += " every size"
			f.Every, f.Size = p.time(path+".every", t.Every, 10*time.Millisecond), withDefault(p, path+".size", t.Size, parseSize, 16<<10)
			if f.Every < time.Millisecond || f.Size > broadcast.MaxMessageSize {
				p.fail(path, "a flood sends up to 16MiB, at most every 1ms: lower size, or raise every")
			}
		}
		p.keys(path, t, "a fault that does "+string(f.Does), needed, allowed)
		switch {
		case (t.Count == nil) == (t.Nodes == nil):
			p.fail(path, "say who is faulty with either nodes or count")
		case t.Count != nil && (*t.Count < 0 || *t.Count > len(p.set)):
			p.fail(path+".count", "count is %d: write a number from 0 to %d, the size of the set", *t.Count, len(p.set))
		case f.Start >= min(f.Stop, p.duration):
			p.fail(path+".start", "start is not before the fault stops at %v: start sooner", min(f.Stop, p.duration))
		case t.Count != nil:
			f.Nodes = p.set[len(p.set)-*t.Count:]
		}
		for _, other := range p.faults {
			for _, name := range f.Nodes {
				if f.Start < other.Stop && other.Start < f.Stop && slices.Contains(other.Nodes, name) {
					p.fail(path, "%s already has the fault %s then: give a node one fault at a time", name, other.Does)
				}
			}
		}
		p.faults = append(p.faults, f)
	}
}
