package codeword

import "crypto/sha256"

// Hash is a SHA-256 digest.
type Hash = [sha256.Size]byte

// Join hashes two hashes: two nodes of a tree, a piece's digest and the next chain
// hash, or a relay and its share's first one. A verifier always knows
// which of these it expects, and at what depth, so none can pass for another.
func Join(left, right Hash) Hash {
	var both [2 * sha256.Size]byte
	copy(both[:], left[:])
	copy(both[sha256.Size:], right[:])
	return sha256.Sum256(both[:])
}

// Tree is a Merkle tree by levels, leaves first. A last node without a
// neighbour moves up as it is.
type Tree [][]Hash

// NewTree builds the tree over one leaf or more.
func NewTree(leaves []Hash) Tree {
	tree := Tree{leaves}
	for level := leaves; len(level) > 1; {
		above := make([]Hash, divideUp(len(level), 2))
		for i := range above {
			if above[i] = level[2*i]; 2*i+1 < len(level) {
				above[i] = Join(level[2*i], level[2*i+1])
			}
		}
		tree, level = append(tree, above), above
	}
	return tree
}

// Root commits to every leaf.
func (t Tree) Root() Hash { return t[len(t)-1][0] }

// Proof returns the neighbours on the way from a leaf to the root, joined.
func (t Tree) Proof(index int) []byte {
	proof := make([]byte, 0, (len(t)-1)*sha256.Size)
	for _, level := range t {
		if index^1 < len(level) {
			proof = append(proof, level[index^1][:]...)
		}
		index /= 2
	}
	return proof
}

// Proves reports whether proof puts leaf at index, among count leaves under root.
func Proves(proof []byte, leaf Hash, index, count int, root Hash) bool {
	if index < 0 || index >= count {
		return false
	}
	for ; count > 1; index, count = index/2, divideUp(count, 2) {
		if index^1 >= count {
			continue
		}
		if len(proof) < sha256.Size {
			return false
		}
		if index%2 == 0 {
			leaf = Join(leaf, Hash(proof))
		} else {
			leaf = Join(Hash(proof), leaf)
		}
		proof = proof[sha256.Size:]
	}
	return len(proof) == 0 && leaf == root
}
