package redial

import (
	"errors"
	"fmt"
	"strings"

	"github.com/libp2p/go-libp2p/p2p/net/swarm"
)

// Explain puts a failed dial on one line, where libp2p gives each address its
// own. Any other error is returned as it is.
func Explain(err error) error {
	var failure *swarm.DialError
	if !errors.As(err, &failure) || len(failure.DialErrors) == 0 {
		return err
	}
	var causes []string
	for _, each := range failure.DialErrors {
		causes = append(causes, fmt.Sprintf("%s: %v", each.Address, each.Cause))
	}
	return errors.New(strings.Join(causes, "; "))
}
