package cometbft_test

import (
	"context"
	"log"

	cmtnode "github.com/cometbft/cometbft/node"

	"github.com/foggara/foggara/adapters/cometbft"
	"github.com/foggara/foggara/node"
)

var comet *cmtnode.Node // made and started as the application always has

func ExampleAttach() {
	n, err := node.New(context.Background(), node.Config{Home: "foggara", Network: &node.Network{Name: comet.GenesisDoc().ChainID}})
	if err != nil {
		log.Fatal(err)
	}
	defer n.Close()
	adapter, err := cometbft.Attach(n, comet, cometbft.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer adapter.Close()
}
