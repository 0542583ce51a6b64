package dial

import (
	"strings"
	"syscall"
)

// OpenFilesRemedy is what to do when a process runs out of file descriptors.
const OpenFilesRemedy = "raise the limit with ulimit -n, or LimitNOFILE under systemd"

const clockRemedy = "check that both machines' clocks are right"

// WithRemedy adds to a message what to do about a cause that lies in the machine.
// It takes text, since libp2p flattens these errors, and some come from the peer.
func WithRemedy(message string) string {
	for _, known := range [][2]string{
		{syscall.EMFILE.Error(), OpenFilesRemedy},
		{"certificate has expired or is not yet valid", clockRemedy},
		{"tls: bad certificate", clockRemedy},
	} {
		if strings.Contains(message, known[0]) && !strings.Contains(message, known[1]) {
			message += "; " + known[1]
		}
	}
	return message
}
