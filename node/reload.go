package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/multiformats/go-multiaddr"

	"github.com/foggara/foggara/internal/tasks"
)

// liveKeys are the settings that Reload puts in force.
var liveKeys = []string{"bootstrap", "sentries", "peers.trusted", "relay.serve", "relay.validators",
	"logs.follow", "logs.skip", "logs.retain_bytes", "logging.level"}

// inForce is what a node runs with. Reload replaces it, and nothing changes it.
type inForce struct {
	settings    *settings
	network     *Network // nil until a joining node has fetched it
	description []byte   // network.toml, as served to joiners
}

func (n *Node) inForce() *inForce {
	if reloaded := n.reloaded.Load(); reloaded != nil {
		return reloaded
	}
	return &inForce{settings: n.settings, network: n.network, description: n.description}
}

// Reloaded is what Reload found changed, by key. Those of network.toml are
// "network.bootstrap", "network.validators" and "network.logs", and that of a
// private network's secrets is "secret".
type Reloaded struct {
	Applied, NeedsRestart []string
	// Notes has a line for each value in a file that something else overrides.
	Notes []string
}

// Reload reads the home's config.toml and network.toml again, and applies the
// validator set, bootstrap peers, logs and their writers, trusted peers, sentries,
// secrets and the log level. What Config gave still wins, and so does a validator set
// given at run time. A log that is no longer listed stays open.
//
// A mistake in either file changes nothing, and is a warning until a Reload works.
func (n *Node) Reload() (Reloaded, error) {
	n.reloading.Lock()
	defer n.reloading.Unlock()
	if n.closing {
		return Reloaded{}, errors.New("the node is closed")
	}
	if n.home.dir == "" {
		return Reloaded{}, errors.New("a node without a home has no file to reload")
	}
	next, result, err := n.planReload()
	secrets, secretErr := n.planSecrets(&result)
	if err = cmp.Or(err, secretErr); err == nil {
		err = n.applyReload(next)
	}
	if err == nil && secrets != nil {
		err = n.SetSecrets(secrets...)
	}
	n.warnings.set("reload", "") // so that each failure is logged
	n.warnings.setError("reload", "the last reload failed: ", err)
	if err != nil {
		return Reloaded{}, err
	}
	log.Infow("reloaded", "applied", result.Applied, "needsRestart", result.NeedsRestart, "notes", result.Notes)
	return result, nil
}

// planReload reads and checks everything, and changes nothing.
func (n *Node) planReload() (next inForce, result Reloaded, err error) {
	now := n.inForce()
	if err := n.home.checkKept(configName); err != nil {
		return next, result, err
	}
	file, err := n.home.settings()
	if err != nil {
		return next, result, err
	}
	next = *now
	wanted := n.given.over(*file)
	next.settings, result = mergeLive(now.settings, wanted, file)
	if err := cmp.Or(n.checkRelays(&wanted.Config), n.checkRelays(&next.settings.Config)); err != nil {
		return next, result, err
	}
	if n.given.Network == nil {
		if next.network, next.description, err = n.home.readNetwork(); err != nil {
			return next, result, err
		}
	}
	was, is := now.network, next.network
	if is.Name != was.Name {
		return next, result, fmt.Errorf("%s now names the network %q, and this node is on %q: use another home for it", n.home.path(networkName), is.Name, was.Name)
	}
	before, after := was.file(), is.file()
	if !slices.Equal(before.Bootstrap, after.Bootstrap) {
		result.Applied = append(result.Applied, "network.bootstrap")
	}
	if !reflect.DeepEqual(before.Logs, after.Logs) {
		result.Applied = append(result.Applied, "network.logs")
	}
	switch set := n.identity.Validators(); {
	case slices.Equal(was.Validators, is.Validators):
	case slices.Equal(set, was.Validators), slices.Equal(set, is.Validators):
		result.Applied = append(result.Applied, "network.validators")
	default:
		result.Notes = append(result.Notes, "a validator set given at run time wins over network.toml's: set the one you want")
	}
	return next, result, n.checkNewLogs(&next)
}

// planSecrets returns the home's secrets if they are to replace those in force.
func (n *Node) planSecrets(result *Reloaded) ([]Secret, error) {
	held, err := n.home.Secrets()
	switch now := n.Secrets(); {
	case err != nil:
		return nil, err
	case len(held) == len(now) && !slices.ContainsFunc(held, func(s Secret) bool { return !slices.Contains(now, s) }):
		return nil, nil
	case held == nil || now == nil:
		result.NeedsRestart = append(result.NeedsRestart, "secret")
		return nil, nil
	}
	result.Applied = append(result.Applied, "secret")
	return held, nil
}

// mergeLive returns now with the live settings of wanted.
func mergeLive(now, wanted, file *settings) (*settings, Reloaded) {
	var result Reloaded
	next := *now
	next.sources = maps.Clone(now.sources)
	wants, written := wanted.table(), file.table()
	for i, s := range next.table() {
		source := wanted.sources[s.key]
		if source == sourceGiven || source == sourceEnvironment {
			if file.sources[s.key] != "" && written[i].show() != s.show() {
				result.Notes = append(result.Notes, fmt.Sprintf("%s in %s is overridden by the %s", s.key, configName, source))
			}
		}
		switch {
		case source == "": // not this node's business
		case s.show() == wants[i].show():
			next.sources[s.key] = source
		// A host is built hidden or open.
		case slices.Contains(liveKeys, s.key) && (s.key != "sentries" || now.hidden() == wanted.hidden()):
			s.field.Set(wants[i].field)
			next.sources[s.key] = source
			result.Applied = append(result.Applied, s.key)
		default:
			result.NeedsRestart = append(result.NeedsRestart, s.key)
		}
	}
	return &next, result
}

// applyReload begins with what a full disk could still refuse.
func (n *Node) applyReload(next inForce) error {
	now := n.inForce()
	if err := n.identity.SetConfigured(next.network.Validators); err != nil {
		return err
	}
	if err := n.openLogs(&next); err != nil {
		return err
	}
	n.reloaded.Store(&next)
	n.membership.SetDescription(next.description)
	n.limits.SetFixed(next.trusted())
	if !slices.EqualFunc(now.bootstrapAddrs(), next.bootstrapAddrs(), multiaddr.Multiaddr.Equal) {
		n.startBootstrap()
	}
	if level := next.settings.logging.Level; level != now.settings.logging.Level {
		setLogLevels(level)
	}
	n.relay.SetRules(next.settings.Serve, !next.settings.NoRelay)
	return n.relay.SetSentries(next.settings.Sentries)
}

// replaceable is work that Reload can start anew.
type replaceable struct{ group *tasks.Group }

// run ends the earlier work first.
func (r *replaceable) run(work ...func(context.Context)) {
	_ = r.stop()
	r.group = tasks.New(context.Background())
	for _, task := range work {
		r.group.Go(task)
	}
}

func (r *replaceable) stop() error {
	if r.group != nil {
		r.group.Stop()
	}
	return nil
}

// Setting is a key of config.toml, with its value.
type Setting struct {
	Key string
	// Value is as the file has it, without quotes around a single value. Empty is none.
	Value string
	// Source is "default", "config.toml", "environment" or "flag or program".
	Source string
}

// Settings returns every setting in force. Those of logging are there only after SetupLogging.
func (n *Node) Settings() []Setting { return n.inForce().settings.list() }

// Settings returns what the home's config.toml gives a daemon.
func (h *Home) Settings() ([]Setting, error) {
	file, err := h.settings()
	if err != nil {
		return nil, err
	}
	return settings{Config: Config{Control: true}, logs: true}.over(*file).list(), nil
}
