package main

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/ava-labs/simplex"

	"github.com/foggara/foggara/peerstore"
)

// committee is the validator set. Simplex knows a validator by its key's bytes.
type committee []peerstore.Validator

func (c committee) find(id simplex.NodeID) (peerstore.Validator, error) {
	i := slices.IndexFunc(c, func(v peerstore.Validator) bool { return id.Equals(v.Key.Bytes()) })
	if i < 0 {
		return peerstore.Validator{}, fmt.Errorf("%s is not a validator", id)
	}
	return c[i], nil
}

func (c committee) Nodes() (ids []simplex.NodeID) {
	for _, v := range c {
		ids = append(ids, v.Key.Bytes())
	}
	return ids
}

func (c committee) Verify(msg, signature []byte, signer simplex.NodeID) error {
	v, err := c.find(signer)
	if err != nil {
		return err
	}
	return v.Key.Verify(msg, signature)
}

func (c committee) Aggregate(signatures []simplex.Signature) (simplex.QuorumCertificate, error) {
	return certificate{c, signatures}, nil
}

func (c committee) DeserializeQuorumCertificate(data []byte) (simplex.QuorumCertificate, error) {
	qc := certificate{committee: c}
	err := json.Unmarshal(data, &qc.signatures)
	return qc, err
}

// certificate is a plain list of signatures on one message.
type certificate struct {
	committee  committee
	signatures []simplex.Signature
}

func (c certificate) Signers() (ids []simplex.NodeID) {
	for _, s := range c.signatures {
		ids = append(ids, s.Signer)
	}
	return ids
}

// Verify accepts only the signatures of a quorum of distinct validators.
func (c certificate) Verify(msg []byte) error {
	seen := map[string]bool{}
	for _, s := range c.signatures {
		if seen[string(s.Signer)] {
			return fmt.Errorf("%s signed twice", s.Signer)
		}
		seen[string(s.Signer)] = true
		if err := c.committee.Verify(msg, s.Value, s.Signer); err != nil {
			return err
		}
	}
	if quorum := simplex.Quorum(len(c.committee)); len(seen) < quorum {
		return fmt.Errorf("the certificate has %d of the %d signatures it needs", len(seen), quorum)
	}
	return nil
}

func (c certificate) Bytes() []byte {
	data, _ := json.Marshal(c.signatures) // Byte slices always encode.
	return data
}
