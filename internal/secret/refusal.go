package secret

import (
	"errors"

	"github.com/libp2p/go-libp2p/core/network"
)

// The codes with which a refused peer's streams are reset and its connection closed.
const (
	codeNeeded = 0x5ec1
	codeWrong  = 0x5ec2
)

// ErrRefused is matched by each of the reasons below.
var ErrRefused = errors.New("the two nodes share no secret")

// Why two hosts do not connect, as the one that dialled sees it.
var (
	ErrNeeded error = refusal("the network is private, and this node has no secret: get the secret from its operators")
	ErrWrong  error = refusal("the network is private, and the peer has a different secret: get the current one from its operators")
	ErrOpen   error = refusal("this node has a secret and the peer has none: give the peer the secret, or dial a member of the private network")
)

var (
	errSlow    = errors.New("the proof of the secret did not come in time")
	errCrowded = errors.New("too many connections have yet to prove the secret")
)

type refusal string

func (r refusal) Error() string        { return string(r) }
func (r refusal) Is(target error) bool { return target == ErrRefused }

// Explain returns the reason if err is a private host's refusal, and else err. A
// host without a secret learns of one only when a stream fails.
func Explain(err error) error {
	switch remoteCode(err) {
	case codeNeeded:
		return ErrNeeded
	case codeWrong:
		return ErrWrong
	}
	return err
}

// remoteCode returns the code with which the peer ended a stream or connection, or 0.
func remoteCode(err error) uint32 {
	if closed, ok := errors.AsType[*network.ConnError](err); ok && closed.Remote {
		return uint32(closed.ErrorCode)
	}
	if reset, ok := errors.AsType[*network.StreamError](err); ok && reset.Remote {
		return uint32(reset.ErrorCode)
	}
	return 0
}

// verdict returns what a peer is told when the exchange with it failed with err.
// Only QUIC carries the text.
func verdict(as side, err error) (code uint32, text string) {
	switch {
	case errors.Is(err, ErrWrong):
		return codeWrong, "this network is private, and your secret is not one of its secrets"
	case as == dialer && !errors.Is(err, ErrOpen):
		// The dial was called off, and the peer may be a member that has admitted it.
		return 0, ""
	case errors.Is(err, errCrowded):
		return uint32(network.ConnRateLimited), errCrowded.Error()
	}
	return codeNeeded, "this network is private, and you have not proved that you have its secret"
}
