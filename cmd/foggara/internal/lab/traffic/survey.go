package traffic

import (
	"math"
	"time"

	"github.com/foggara/foggara/protocols/cascade"
	"github.com/foggara/foggara/testnet"
)

// Survey is the state of the sample log on the running nodes.
type Survey struct {
	// Writer is the name of the log's writer, running or not.
	Writer string
	// Head is the highest LSN that any of them holds or has heard of.
	Head uint64
	// Logs and Feeders are by name. A node with no feeder has an empty one, and
	// one fed from outside the testnet has that peer's ID.
	Logs    map[string]cascade.Status
	Feeders map[string]string
}

// TakeSurvey asks every running node for the status of its log.
func TakeSurvey(net *testnet.Net) Survey {
	names, members := Names(net), net.Members()
	s := Survey{Writer: members[0].Name(), Logs: map[string]cascade.Status{}, Feeders: map[string]string{}}
	for _, m := range members {
		n := m.Node()
		if n == nil {
			continue
		}
		log, err := n.Logs().Log(testnet.LogName)
		if err != nil {
			continue
		}
		status := log.Status()
		s.Logs[m.Name()], s.Head = status, max(s.Head, status.Head)
		if status.Role == cascade.RoleWriter {
			s.Writer = m.Name()
		} else if s.Feeders[m.Name()] = names[status.Feeder]; names[status.Feeder] == "" {
			s.Feeders[m.Name()] = status.Feeder.String()
		}
	}
	return s
}

// Percentile returns the nearest-rank percentile of a sorted, non-empty list.
func Percentile(sorted []time.Duration, p float64) time.Duration {
	// The small step keeps rounding error from raising an exact rank by one.
	return sorted[max(0, int(math.Ceil(p*float64(len(sorted))/100-1e-9))-1)]
}
