package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"

	"github.com/foggara/foggara/protocols/cascade"
)

// state is what executing the blocks leads to. Here it counts each line of text.
type state map[string]uint64

// execute applies the blocks after one LSN and up to another, and waits for them.
func (l *ledger) execute(ctx context.Context, s state, after, upTo uint64) error {
	if after == upTo {
		return nil
	}
	for record, err := range l.log.Tail(ctx, after+1) {
		if err != nil {
			return err
		}
		b, err := parseBlock(record.Payload)
		if err != nil {
			return err
		}
		if s[b.text()]++; record.LSN == upTo {
			break
		}
	}
	return nil
}

// publish offers a validator's state at a height to the nodes that come later.
func (l *ledger) publish(ctx context.Context, s state, height uint64) error {
	encoded, err := json.Marshal(s)
	if err == nil {
		_, err = l.log.PutSnapshot(ctx, height, bytes.NewReader(encoded))
	}
	return err
}

// restore returns the newest published state, and its height.
func (l *ledger) restore(ctx context.Context) (state, uint64, error) {
	snapshot, err := l.log.OpenSnapshot(ctx)
	if err != nil {
		return nil, 0, err
	}
	defer snapshot.Close()
	var s state
	err = json.NewDecoder(snapshot).Decode(&s)
	return s, snapshot.Bookmark.LSN, err
}

// verifySnapshot decides whether one validator's word on the state is taken. This
// only checks the sum; a real chain compares a hash with the state root in a block.
func verifySnapshot(snapshot cascade.Snapshot, encoded io.Reader) error {
	var s state
	if err := json.NewDecoder(io.LimitReader(encoded, 1<<20)).Decode(&s); err != nil {
		return err
	}
	var blocks uint64
	for _, count := range s {
		blocks += count
	}
	if blocks != snapshot.Bookmark.LSN {
		return fmt.Errorf("it counts %d blocks", blocks)
	}
	return nil
}
