package flow_test

import (
	"fmt"
	"log"

	"github.com/foggara/foggara/protocols/flow"
)

// A Sender has room for two operations. The Receiver's report frees the one that arrived.
func Example() {
	channel := flow.Channel{Scope: "votes", Epoch: [16]byte{1}} // random in real use
	receiver, err := flow.NewReceiver(channel, flow.Prefix{})
	if err != nil {
		log.Fatal(err)
	}
	sender, err := flow.Open(receiver.Report(), flow.Limits{Operations: 2, Bytes: 100}, flow.Prefix{})
	if err != nil {
		log.Fatal(err)
	}

	first := flow.Operation{Prefix: flow.Prefix{Seq: 1}, Bytes: 60}
	second := flow.Operation{Previous: first.Prefix, Prefix: flow.Prefix{Seq: 2}, Bytes: 60}
	fmt.Println(sender.RecordSend(channel, []flow.Operation{first}))
	fmt.Println(sender.RecordSend(channel, []flow.Operation{second}))

	if err := receiver.Record(first); err != nil {
		log.Fatal(err)
	}
	fmt.Println(sender.Observe(receiver.Report()))
	fmt.Println(sender.RecordSend(channel, []flow.Operation{second}))
	// Output:
	// <nil>
	// flow: no room
	// true <nil>
	// <nil>
}
