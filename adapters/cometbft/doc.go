// Package cometbft runs a stock CometBFT v0.40.1 node on a Foggara node.
//
// [Attach] gives CometBFT's switch a peer for each Foggara member that runs the
// same chain: on channels between validators, and on streams otherwise. It keeps
// Foggara's validator set equal to the chain's, and sends each proposed block by
// coded broadcast. It changes no rule of consensus, and CometBFT checks every
// message as it does one from its own transport.
package cometbft
