package scenario

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/foggara/foggara/cmd/foggara/internal/lab/traffic"
	"github.com/foggara/foggara/protocols/broadcast"
	"github.com/foggara/foggara/testnet"
)

func (p *parser) parse(name string, raw *file) (*Scenario, error) {
	p.Scenario = &Scenario{
		name:        cmp.Or(strings.TrimSpace(raw.Name), strings.TrimSuffix(filepath.Base(name), filepath.Ext(name))),
		description: strings.TrimSpace(raw.Description),
		seed:        raw.Seed,
		validators:  raw.Validators,
		followers:   raw.Followers,
		fanout:      raw.Fanout,
		dht:         raw.DHT == nil || *raw.DHT,
	}
	for _, step := range []func(*file){p.header, p.regions, p.linkTables, p.nodeTables, p.faultyTables, p.traffic, p.timeline, p.expect} {
		if step(raw); p.err != nil {
			return nil, p.err
		}
	}
	return p.Scenario, nil
}

func (p *parser) header(raw *file) {
	p.duration = p.time("duration", raw.Duration, 0)
	switch {
	case raw.Version < 0:
		p.fail("version", "version is %d: write version = %d", raw.Version, fileVersion)
	case raw.Version > fileVersion:
		p.fail("version", "version is %d, and this foggara reads version %d: use a newer foggara", raw.Version, fileVersion)
	case raw.Validators < 1 || raw.Validators > maxNodes:
		p.fail("validators", "validators is missing or out of range: set it to a number from 1 to %d", maxNodes)
	case raw.Followers < 0 || raw.Followers > maxNodes-raw.Validators:
		p.fail("followers", "followers is %d: a scenario has room for %d nodes in all", raw.Followers, maxNodes)
	case raw.Fanout < 0:
		p.fail("fanout", "fanout is negative: write how many followers a node may feed")
	case p.duration == 0:
		p.fail("duration", `duration is missing or zero: say how long the workloads run, as in duration = "20s"`)
	case max(len(raw.Regions), len(raw.Workloads), len(raw.Events), len(raw.Expect), len(raw.Nodes), len(raw.Faulty)) > maxEntries:
		p.fail("", "more than %d tables of one kind: split the scenario", maxEntries)
	}
	if p.err != nil {
		return
	}
	p.nodes = testnet.Names(p.validators, p.followers)
	p.groups = map[string][]string{"all": p.nodes, "validators": p.nodes[:p.validators], "followers": p.nodes[p.validators:]}
	for _, node := range p.nodes {
		p.groups[node] = []string{node}
	}
	p.hide(raw)
}

// hide adds the sentries, which come after all other nodes.
func (p *parser) hide(raw *file) {
	named := p.validatorsOf("hidden", raw.Hidden)
	if p.sentries = raw.Sentries; p.sentries < 0 || len(testnet.SentryNames("v0", p.sentries)) < p.sentries {
		p.fail("sentries", "sentries is %d: write how many each hidden validator has, up to 8", p.sentries)
	}
	for _, validator := range p.groups["validators"] {
		if p.sentries <= 0 || named != nil && !slices.Contains(named, validator) {
			continue
		}
		p.hidden = append(p.hidden, validator)
		for _, sentry := range testnet.SentryNames(validator, p.sentries) {
			p.nodes, p.groups[sentry], p.groups["sentries"] = append(p.nodes, sentry), []string{sentry}, append(p.groups["sentries"], sentry)
		}
	}
	if p.groups["all"] = p.nodes; len(p.nodes) > maxNodes {
		p.fail("sentries", "with their sentries there are %d nodes: a scenario has room for %d", len(p.nodes), maxNodes)
	}
}

// placeSentries puts each sentry that is nowhere yet where its validator is.
func (p *parser) placeSentries(place map[string]string) {
	for _, validator := range p.hidden {
		for _, sentry := range testnet.SentryNames(validator, p.sentries) {
			place[sentry] = cmp.Or(place[sentry], place[validator])
		}
	}
}

var regionName = regexp.MustCompile(`^[\pL][\pL\pN_-]{0,31}$`)

func (p *parser) regions(raw *file) {
	p.region = map[string]string{}
	for i, r := range raw.Regions {
		path, name := fmt.Sprint("region.", i), fold(r.Name)
		p.keys(path, r, "a region", "name nodes", "latency jitter loss bandwidth")
		if _, taken := p.groups[name]; taken || name == relay {
			p.fail(path+".name", "the name %q is taken: give the region another", r.Name)
		} else if !regionName.MatchString(name) {
			p.fail(path+".name", "%q is not a region's name: use up to 32 letters, digits and hyphens", r.Name)
		}
		nodes := p.selection(path+".nodes", r.Nodes)
		for _, node := range nodes {
			if other, ok := p.region[node]; ok {
				p.fail(path+".nodes", "%s is already in region %s: list it once", node, other)
			}
			p.region[node] = name
		}
		p.groups[name] = nodes
	}
	p.placeSentries(p.region)
	if p.set = p.validatorsOf("set", raw.Set); p.set == nil {
		p.set = p.groups["validators"]
	}
}

// linkTables works out every link from [links], its matrix and the regions.
func (p *parser) linkTables(raw *file) {
	base := p.linkChange("links", raw.Links.Latency, raw.Links.Jitter, raw.Links.Loss).apply(testnet.Link{})
	bandwidth := map[string]int{"": withDefault(p, "links.bandwidth", raw.Links.Bandwidth, ParseBandwidth, 0)}
	sending := map[string]linkChange{}
	latency := map[pair]time.Duration{}
	for i, r := range raw.Regions {
		path, name := fmt.Sprint("region.", i), fold(r.Name)
		sending[name] = p.linkChange(path, nil, r.Jitter, r.Loss)
		bandwidth[name] = withDefault(p, path+".bandwidth", r.Bandwidth, ParseBandwidth, bandwidth[""])
		for _, to := range slices.Sorted(maps.Keys(r.Latency)) {
			at := path + ".latency." + strings.ToLower(to)
			if !slices.ContainsFunc(raw.Regions, func(r regionTable) bool { return fold(r.Name) == fold(to) }) {
				p.fail(at, "latency to %q, which is not a region: use the name of a [[region]]", to)
			}
			latency[pair{name, fold(to)}] = p.time(at, r.Latency[to], 0)
		}
	}
	mirror(latency)
	switch {
	case raw.Links.Matrix != "" && len(latency) > 0:
		p.fail("links.matrix", "the regions give latencies too: keep either those or the matrix")
	case raw.Links.Matrix == "" && raw.Links.RoundTrip:
		p.fail("links.round_trip", "round_trip describes a matrix: name one, or remove it")
	case len(latency) > 0 && raw.Links.Latency == nil:
		p.complete(raw.Regions, latency)
	}

	p.links, p.bandwidth = map[pair]testnet.Link{}, map[string]int{}
	for _, from := range p.nodes {
		p.bandwidth[from] = bandwidth[p.region[from]]
		for _, to := range p.nodes {
			link := sending[p.region[from]].apply(base)
			if d, ok := latency[pair{p.region[from], p.region[to]}]; ok {
				link.Latency = d
			}
			p.links[pair{from, to}] = link
		}
	}
	if raw.Links.Matrix != "" {
		p.applyMatrix(raw)
	}
}

// complete refuses a matrix with a forgotten pair or node, which would
// silently have the fastest links of the experiment.
func (p *parser) complete(regions []regionTable, latency map[pair]time.Duration) {
	for i, a := range regions {
		for _, b := range regions[:i] {
			if _, ok := latency[pair{fold(a.Name), fold(b.Name)}]; !ok {
				p.fail(fmt.Sprint("region.", i, ".latency"), "no latency between %s and %s: add it, or a default under [links]", a.Name, b.Name)
			}
		}
	}
	for _, node := range p.nodes {
		if p.region[node] == "" {
			p.fail("region.0", "%s is in no region, so its links have no latency: add it to one, or a default under [links]", node)
		}
	}
}

func (p *parser) traffic(raw *file) {
	deliveries := 0
	for i, w := range raw.Workloads {
		path := fmt.Sprint("workload.", i)
		kind := traffic.Kind(p.oneOf(path+".kind", w.Kind, "votes", "proposals", "log", "heads"))
		load := traffic.Workload{
			Kind:    kind,
			Channel: p.channel(path, kind, w),
			Every:   p.time(path+".every", w.Every, 0),
			Size:    withDefault(p, path+".size", w.Size, parseSize, 200),
			Start:   p.time(path+".start", w.Start, 0),
			Stop:    p.time(path+".stop", w.Stop, p.duration),
		}
		senders, receivers := 1, len(p.nodes)
		switch kind {
		case traffic.Votes, traffic.Proposals:
			p.keys(path, w, "a workload of "+string(kind), "kind every", "size from start stop via coded")
			load.From, receivers = p.validatorsOf(path+".from", w.From), p.validators
		case traffic.Heads:
			p.keys(path, w, "a workload of heads", "kind every", "from start stop")
			load.From, load.Size = p.selection(path+".from", w.From), traffic.MinSize
		case traffic.Appends:
			p.keys(path, w, "a log workload", "kind every", "size start stop")
		}
		if kind == traffic.Votes || kind == traffic.Heads {
			senders = cmp.Or(len(load.From), p.validators)
		}
		switch {
		case load.Every < time.Millisecond:
			p.fail(path+".every", "every is below 1ms: write a longer time")
		case load.Size < traffic.MinSize || load.Size > broadcast.MaxMessageSize:
			p.fail(path+".size", "size is %d bytes: use %d bytes to 16MiB", load.Size, traffic.MinSize)
		case load.Stop > p.duration:
			p.fail(path+".stop", "stop is after the scenario's duration of %v: stop sooner", p.duration)
		case load.Start >= load.Stop:
			p.fail(path+".start", "start is not before the workload stops at %v: start sooner", load.Stop)
		default:
			rounds := int((load.Stop - load.Start + load.Every - 1) / load.Every)
			if deliveries += rounds * senders * (receivers - 1); deliveries > maxDeliveries {
				p.fail(path+".every", "the workloads make more than %d million deliveries: send less often, or for less long", maxDeliveries/1_000_000)
			}
		}
		p.workloads = append(p.workloads, load)
	}
}

func (p *parser) channel(path string, kind traffic.Kind, w workloadTable) traffic.Channel {
	via := p.oneOf(path+".via", cmp.Or(w.Via, "direct"), "direct", "coded", "gossipsub")
	if w.Coded && w.Via != "" && via != "coded" {
		p.fail(path+".coded", "the workload goes via %s: remove either via or coded", via)
	}
	switch {
	case w.Coded || via == "coded":
		if kind != traffic.Proposals {
			p.fail(path+".kind", "only proposals can be coded: change the kind, or send them directly")
		}
		return traffic.Coded
	case via == "gossipsub" && kind == traffic.Votes:
		return traffic.GossipsubVotes
	case via == "gossipsub":
		return traffic.Gossipsub
	}
	return map[traffic.Kind]traffic.Channel{traffic.Votes: traffic.Urgent, traffic.Proposals: traffic.Bulk, traffic.Appends: traffic.Log, traffic.Heads: traffic.HeadsTopic}[kind]
}

func (s *Scenario) sends(c traffic.Channel) bool {
	return slices.ContainsFunc(s.workloads, func(w traffic.Workload) bool { return w.Channel == c })
}
