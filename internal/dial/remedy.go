package dial

import (
	"strings"
	"syscall"
)

// OpenFilesRemedy is what to do when a process runs out of file descriptors.
const OpenFilesRemedy = "raise the limit with ulimit -n, or LimitNOFILE under systemd"

const clockRemedy = "check that both machines' clocks are right"

// Remedy says what to do if a message shows a cause that lies in the machine, and
// is otherwise empty. It takes text, since libp2p flattens these errors, and some
// come from the peer.
func Remedy(message string) string {
	switch {
	case strings.Contains(message, syscall.EMFILE.Error()):
		return OpenFilesRemedy
	case strings.Contains(message, "certificate has expired or is not yet valid"), strings.Contains(message, "tls: bad certificate"):
		return clockRemedy
	case strings.Contains(message, "certificate signed by unknown authority"):
		return "name the authority of its certificate in websocket.ca_file"
	case strings.Contains(message, "x509: cannot validate certificate for"), strings.Contains(message, "x509: certificate is valid for"):
		return "dial it by the DNS name in its certificate"
	}
	return ""
}

// WithRemedy adds its Remedy to a message that lacks it.
func WithRemedy(message string) string {
	if remedy := Remedy(message); !strings.Contains(message, remedy) {
		return message + "; " + remedy
	}
	return message
}
