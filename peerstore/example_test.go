package peerstore_test

import (
	"errors"
	"fmt"
	"log"

	"github.com/libp2p/go-libp2p/core/crypto"

	"github.com/foggara/foggara/peerstore"
)

// A validator binds its key to one node and then moves to another.
func Example() {
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	validator, err := peerstore.GenerateKey(peerstore.Ed25519)
	check(err)
	key := validator.Key()

	open := func() *peerstore.Store {
		nodeKey, _, err := crypto.GenerateKeyPair(crypto.Ed25519, 0)
		check(err)
		store, err := peerstore.Open(peerstore.Config{Network: "demo", NodeKey: nodeKey, Validators: []peerstore.Validator{{Key: key}}})
		check(err)
		return store
	}
	first, second := open(), open()
	defer first.Close()
	defer second.Close()

	binding, err := peerstore.Bind(validator, "demo", first.ID())
	check(err)
	check(first.SetBinding(binding))

	// Package membership carries cards from node to node.
	_, _, err = second.AddCard(first.OwnCard())
	check(err)
	entry, _ := second.View().Lookup(key)
	fmt.Println("bound to the first node:", entry.Peer == first.ID())

	// The signature can be made elsewhere, from SignedBytes alone.
	move := &peerstore.Binding{Network: "demo", Validator: key, Peer: second.ID(), Serial: second.NextSerial(key)}
	move.Signature, err = validator.Sign(move.SignedBytes())
	check(err)
	check(second.SetBinding(move))

	_, _, err = first.AddCard(second.OwnCard())
	check(err)
	fmt.Println("the first node is displaced:", errors.Is(first.View().Self().Err, peerstore.ErrDisplaced))
	// Output:
	// bound to the first node: true
	// the first node is displaced: true
}
