package node

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/foggara/foggara/internal/dial"
	"github.com/foggara/foggara/internal/text"
	"github.com/foggara/foggara/node/internal/machine"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/cascade"
)

const (
	doctorTimeout = 30 * time.Second

	wantedUDPBuffer = 7 << 20
	lowDisk         = 2 << 30
	fullDisk        = 256 << 20
	notableSkew     = 2 * time.Second
	faultySkew      = time.Minute
	nearExpiry      = 7 * 24 * time.Hour
)

// Level says how much a Finding matters.
type Level string

// The levels, from best to worst.
const (
	OK      Level = "ok"
	Warning Level = "warning"
	Fault   Level = "fault"
)

// Finding is the result of one of Doctor's checks.
type Finding struct {
	// Check is "peers", "address", "validator", "clock", "open files",
	// "udp buffers", "disk", "binding", "log" or "status".
	Check string
	Level Level
	// Detail is one line: what was found and, unless it is OK, what to do.
	Detail string
}

func finding(check string, level Level, format string, args ...any) Finding {
	return Finding{check, level, dial.WithRemedy(text.Clean(fmt.Sprintf(format, args...)))}
}

// Doctor checks the node, its machine and its peers. It has a few members dial
// the node's addresses, and dials those of unreachable validators, which takes up
// to half a minute. A check that cannot be made on this system is left out.
func (n *Node) Doctor(ctx context.Context) []Finding {
	ctx, cancel := context.WithTimeout(ctx, doctorTimeout)
	defer cancel()
	validators := make(chan []Finding)
	go func() { validators <- n.checkValidators(ctx) }()
	answers := n.askMembers(ctx)
	var ahead []time.Duration
	for _, answer := range answers {
		ahead = append(ahead, answer.Ahead)
	}
	disk := dataName
	if n.home.has(logsName) {
		disk = logsName // which may be a link to another
	}
	open, limit := machine.OpenFiles()
	findings := slices.Concat(
		n.checkPeers(), n.checkAddrs(ctx, answers), <-validators, checkClock(ahead),
		checkOpenFiles(open, limit, n.cfg.MaxPeers+len(n.identity.View().Entries())),
		checkUDPBuffer(machine.UDPBuffer(), slices.ContainsFunc(n.host.Network().ListenAddresses(), dial.IsQUIC)),
		checkDisk(machine.FreeDisk(n.home.path(disk))),
		checkBinding(n.identity.View().Self(), time.Now()), checkLogs(n.logs.Logs()),
	)
	for _, warning := range n.Warnings() {
		if !slices.ContainsFunc(findings, func(f Finding) bool { return f.Detail == warning }) {
			findings = append(findings, Finding{"status", Warning, warning})
		}
	}
	return findings
}

// checkClock goes by the peer in the middle, since any one may be wrong itself.
func checkClock(ahead []time.Duration) []Finding {
	if len(ahead) == 0 {
		return []Finding{finding("clock", Warning, "not checked, since no member told its time")}
	}
	slices.Sort(ahead)
	skew, way := ahead[len(ahead)/2], "ahead of"
	if other := ahead[(len(ahead)-1)/2]; other.Abs() < skew.Abs() {
		skew = other
	}
	if skew < 0 {
		way = "behind"
	}
	level := Warning
	if skew.Abs() < notableSkew {
		return []Finding{finding("clock", OK, "within %v of the members asked (%d)", notableSkew, len(ahead))}
	} else if skew.Abs() >= faultySkew {
		level = Fault
	}
	return []Finding{finding("clock", level, "%v %s the members asked (%d): run NTP, here or there", skew.Abs().Round(time.Second), way, len(ahead))}
}

func checkOpenFiles(open, limit uint64, peers int) []Finding {
	switch warning := openFilesWarning(open, limit); {
	case limit == 0:
		return nil
	case warning != "":
		return []Finding{finding("open files", Fault, "%s", warning)}
	case limit < 2*uint64(peers):
		return []Finding{finding("open files", Warning, "the limit of %d is tight for %d peers: %s", limit, peers, dial.OpenFilesRemedy)}
	}
	return []Finding{finding("open files", OK, "%d of %d", open, limit)}
}

func checkUDPBuffer(most uint64, quic bool) []Finding {
	switch {
	case most == 0 || !quic:
		return nil
	case most < wantedUDPBuffer:
		return []Finding{finding("udp buffers", Warning, "%d KiB slows QUIC on long, fast links: set the sysctls net.core.rmem_max and net.core.wmem_max to 7500000, and restart", most>>10)}
	}
	return []Finding{finding("udp buffers", OK, "%d KiB", most>>10)}
}

func checkDisk(free, size uint64) []Finding {
	level := Warning
	switch {
	case size == 0:
		return nil
	case free >= lowDisk:
		return []Finding{finding("disk", OK, "%d GiB free", free>>30)}
	case free < fullDisk:
		level = Fault
	}
	return []Finding{finding("disk", level, "only %d MiB free: make room, or set logs.retain_bytes", free>>20)}
}

func checkBinding(self peerstore.Self, now time.Time) []Finding {
	switch expiry := self.Expiry.UTC().Format(time.RFC3339); {
	case self.Key.IsZero():
		return []Finding{finding("binding", OK, "this node is no validator")}
	case self.Err != nil:
		return []Finding{finding("binding", Fault, "%v", self.Err)}
	case self.Expiry.IsZero():
		return []Finding{finding("binding", OK, "it counts, and does not expire")}
	case self.Expiry.Sub(now) < nearExpiry:
		return []Finding{finding("binding", Fault, "this node's binding expires at %s: bind again to renew it", expiry)}
	default:
		return []Finding{finding("binding", OK, "it counts until %s", expiry)}
	}
}

func checkLogs(logs []*cascade.Log) (findings []Finding) {
	for _, l := range logs {
		if status := l.Status(); logProblem(status) != "" {
			findings = append(findings, finding("log", Fault, "%s", logProblem(status)))
		} else if status.State == cascade.StateNoFeeder {
			findings = append(findings, finding("log", Warning, "log %s has no feeder: %s", status.Name, status.Reason))
		}
	}
	return findings
}
