package membership

import (
	"bytes"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/frame"
	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/internal/statement"
	"github.com/foggara/foggara/internal/streams"
	"github.com/foggara/foggara/protocols/membership/internal/pb"
)

func TestAConnectionHasFewStreamsInHand(t *testing.T) {
	simulate(t, func(t *testing.T, net *sim) {
		n, client := net.node(options{}), net.host()
		for i := range maxInbound + 1 {
			id := bytes.Repeat([]byte{byte(i)}, statement.IDSize)
			err := frame.Read(send(t, client, n, statementsProtocol, &pb.Offer{Ids: id}), new(pb.Want), maxIDListSize)
			require.Equal(t, i == maxInbound, err != nil)
		}
	})
}

func TestAFailedHelloIsTriedAgain(t *testing.T) {
	simulate(t, func(t *testing.T, net *sim) {
		a, b := net.node(options{}), net.node(options{})
		b.host.SetStreamHandler(helloProtocol, func(s network.Stream) {
			b.host.SetStreamHandler(helloProtocol, streams.Hello(b.gate(), maxHelloSize, answering(b.Service, b.answerHello)))
			_ = s.ResetWithError(network.StreamResourceLimitExceeded)
		})
		a.connect(b)
	})
}

func TestAPeerThatStartsLateIsNotCutOff(t *testing.T) {
	simulate(t, func(t *testing.T, net *sim) {
		a, dialled, dialling := net.node(options{}), net.host(), net.host()
		hosttest.Connect(t, a.host, dialled)
		hosttest.Connect(t, dialling, a.host)
		time.Sleep(5 * time.Minute)
		require.Len(t, a.host.Network().Conns(), 2)
		require.Empty(t, a.Members())

		start(t, dialled, options{})
		start(t, dialling, options{})
		hosttest.Eventually(t, time.Second, "both are members", func() bool { return len(a.Members()) == 2 })
	})
}
