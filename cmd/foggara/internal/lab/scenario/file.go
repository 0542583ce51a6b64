package scenario

// The file as written. Quantities are "any", so that a bare number gets an
// error about its unit rather than about its type.
type file struct {
	Version     int             `toml:"version"`
	Name        string          `toml:"name"`
	Description string          `toml:"description"`
	Seed        uint64          `toml:"seed"`
	Duration    any             `toml:"duration"`
	Validators  int             `toml:"validators"`
	Followers   int             `toml:"followers"`
	Sentries    int             `toml:"sentries"`
	Hidden      []string        `toml:"hidden"`
	Set         []string        `toml:"set"`
	Fanout      int             `toml:"fanout"`
	DHT         *bool           `toml:"dht"`
	Links       linksTable      `toml:"links"`
	Regions     []regionTable   `toml:"region"`
	Workloads   []workloadTable `toml:"workload"`
	Events      []eventTable    `toml:"event"`
	Expect      []expectTable   `toml:"expect"`
	Settings    map[string]any  `toml:"settings"`
	Nodes       []nodeTable     `toml:"node"`
	Faulty      []faultyTable   `toml:"faulty"`
	Sweep       map[string]any  `toml:"sweep"`
}

const fileVersion = 1

type linksTable struct {
	Latency   any    `toml:"latency"`
	Jitter    any    `toml:"jitter"`
	Loss      any    `toml:"loss"`
	Bandwidth any    `toml:"bandwidth"`
	Matrix    string `toml:"matrix"`
	RoundTrip bool   `toml:"round_trip"`
}

type nodeTable struct {
	Nodes    []string       `toml:"nodes"`
	Weight   *int64         `toml:"weight"`
	Settings map[string]any `toml:"settings"`
}

type faultyTable struct {
	Does  string   `toml:"does"`
	Nodes []string `toml:"nodes"`
	Count *int     `toml:"count"`
	Start any      `toml:"start"`
	Stop  any      `toml:"stop"`
	By    any      `toml:"by"`
	Every any      `toml:"every"`
	Size  any      `toml:"size"`
}

type regionTable struct {
	Name      string         `toml:"name"`
	Nodes     []string       `toml:"nodes"`
	Latency   map[string]any `toml:"latency"`
	Jitter    any            `toml:"jitter"`
	Loss      any            `toml:"loss"`
	Bandwidth any            `toml:"bandwidth"`
}

type workloadTable struct {
	Kind  string   `toml:"kind"`
	Every any      `toml:"every"`
	Size  any      `toml:"size"`
	From  []string `toml:"from"`
	Start any      `toml:"start"`
	Stop  any      `toml:"stop"`
	Via   string   `toml:"via"`
	Coded bool     `toml:"coded"`
}

type eventTable struct {
	At        any        `toml:"at"`
	Do        string     `toml:"do"`
	Nodes     []string   `toml:"nodes"`
	Groups    [][]string `toml:"groups"`
	From      []string   `toml:"from"`
	To        []string   `toml:"to"`
	Latency   any        `toml:"latency"`
	Jitter    any        `toml:"jitter"`
	Loss      any        `toml:"loss"`
	Bandwidth any        `toml:"bandwidth"`
}

type expectTable struct {
	That       string   `toml:"that"`
	After      any      `toml:"after"`
	Within     any      `toml:"within"`
	Until      any      `toml:"until"`
	From       []string `toml:"from"`
	To         []string `toml:"to"`
	Nodes      []string `toml:"nodes"`
	Of         string   `toml:"of"`
	Percentile any      `toml:"percentile"`
	Below      any      `toml:"below"`
	Reach      string   `toml:"reach"`
}
