package node

import (
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/foggara/foggara/internal/dial"
	"github.com/foggara/foggara/internal/text"
)

// Warnings returns what an operator should look at, one line each: a binding
// that is displaced or about to expire, a duplicate of this node, a bootstrap
// peer that does not answer, a diverged log. A warning goes when its cause does.
func (n *Node) Warnings() []string {
	all := slices.Concat(n.identity.View().Warnings(), n.membership.Warnings(), n.relay.Warnings(), n.broadcaster.Warnings(), n.coded.Warnings(), n.warnings.list())
	all = append(all, n.banWarnings()...)
	for _, l := range n.logs.Logs() {
		status := l.Status()
		all = append(all, logProblem(status))
		for _, c := range status.Conflicts {
			all = append(all, fmt.Sprintf("log %s: writer %s sealed a conflicting record at LSN %d: %s", status.Name, c.Writer, c.LSN, c.Reason))
		}
	}
	var out []string
	for _, w := range all {
		if w = text.Clean(w); w != "" && !slices.Contains(out, w) {
			out = append(out, w)
		}
	}
	return out
}

// warnings holds the node's own, at most one per topic.
type warnings struct {
	mu      sync.Mutex
	byTopic map[string]string
}

// set logs a topic's first warning. An empty one clears the topic.
func (w *warnings) set(topic, warning string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if warning == "" {
		delete(w.byTopic, topic)
		return
	}
	warning = dial.WithRemedy(text.Clean(warning))
	if w.byTopic[topic] == "" {
		log.Warn(warning)
	}
	if w.byTopic == nil {
		w.byTopic = map[string]string{}
	}
	w.byTopic[topic] = warning
}

// setError sets the warning to prefix and err, or clears it if err is nil.
func (w *warnings) setError(topic, prefix string, err error) {
	warning := ""
	if err != nil {
		warning = prefix + err.Error()
	}
	w.set(topic, warning)
}

func (w *warnings) list() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Sorted(maps.Values(w.byTopic))
}
