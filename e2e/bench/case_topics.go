package main

import (
	"context"
	"fmt"
	"time"

	"github.com/foggara/foggara/node"
	"github.com/foggara/foggara/protocols/heads"
)

const (
	topicNodes = 5
	restColumn = "CPU, % of a core"
)

func (p plan) manyTopics() int {
	if p.Quick {
		return 3
	}
	return 250
}

func topicsRow(topics int) string {
	if topics == 1 {
		return "1 topic"
	}
	return fmt.Sprintf("%d topics", topics)
}

var topicsCase = benchCase{
	name: "topics", title: "Idle heads topics",
	about: func(plan) string {
		return fmt.Sprintf("%d nodes together, with discovery on. Each has announced a head on every topic.", topicNodes)
	},
	trials: func(p plan) (trials []trial) {
		for _, topics := range []int{1, p.manyTopics()} {
			run := func(ctx context.Context, e *env) error { return measureIdleTopics(ctx, e, topics) }
			trials = append(trials, trial{row: topicsRow(topics), once: true, run: run})
		}
		return trials
	},
	targets: func(p plan, median lookup) []verdict {
		ratio := median(topicsRow(p.manyTopics()), restColumn) / median(topicsRow(1), restColumn)
		return []verdict{atMost(fmt.Sprintf("Idle heads topics: CPU of %d / CPU of 1", p.manyTopics()), ratio, 3)}
	},
}

func measureIdleTopics(ctx context.Context, e *env, topics int) error {
	c, err := startCluster(ctx, e, quicTransport, allToAll(topicNodes), func(_ int, cfg *node.Config) { cfg.NoDHT = false })
	if err != nil {
		return err
	}
	var joined []*heads.Topic
	for i := range topics {
		for _, n := range c.nodes {
			topic, err := n.Heads().Join(fmt.Sprint("topic-", i))
			if err == nil {
				err = topic.Announce([]byte(n.ID()))
			}
			if err != nil {
				return err
			}
			joined = append(joined, topic)
		}
	}
	for _, topic := range joined {
		if err := await(ctx, "every head", func() bool { return len(topic.Latest()) == topicNodes }); err != nil {
			return err
		}
	}
	if err := sleep(ctx, 10*e.Duration); err != nil {
		return err
	}
	return e.sample(func() error {
		began, before := time.Now(), cpuTime()
		err := sleep(ctx, 3*e.Duration)
		e.record(restColumn, 100*(cpuTime()-before).Seconds()/time.Since(began).Seconds())
		return err
	})
}
