package traffic

import (
	"context"

	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/broadcast"
	"github.com/foggara/foggara/testnet"
)

func (s *sender) receive(ctx context.Context) error {
	// Holding the lanes makes a second consumer fail at once, rather than steal votes.
	consumer, err := s.node.Broadcaster().Consume()
	if err != nil {
		return err
	}
	defer consumer.Close()
	for {
		message, err := consumer.Receive(ctx)
		if err != nil {
			return err
		}
		channel := Urgent
		if message.Lane == broadcast.Bulk {
			channel = Bulk
		}
		if !s.delivered(channel, s.nameOf(message.From), message.Payload) && s.OnForeign != nil {
			s.OnForeign(s.member.Name(), message)
		}
	}
}

func (s *sender) receiveCoded(ctx context.Context) error {
	for {
		message, err := s.node.Coded().Receive(ctx)
		if err != nil {
			return err
		}
		s.delivered(Coded, s.nameOf(message.From), message.Payload)
	}
}

func (t *traffic) nameOf(key peerstore.Key) string {
	for _, m := range t.members {
		if m.Key() == key {
			return m.Name()
		}
	}
	return ""
}

func (s *sender) tail(ctx context.Context) error {
	log, err := s.node.Logs().Log(testnet.LogName)
	if err != nil {
		return err
	}
	status := log.Status()
	for record, err := range log.Tail(ctx, max(s.read+1, status.First)) {
		if err != nil {
			return err
		}
		s.read = record.LSN
		s.delivered(Log, s.names[status.Writer], record.Payload)
	}
	return nil
}

func (s *sender) watch(ctx context.Context) error {
	topic, err := s.node.Heads().Join(Topic)
	if err != nil {
		return err
	}
	watcher := topic.Watch()
	defer watcher.Close()
	for {
		announcement, err := watcher.Next(ctx)
		if err != nil {
			return err
		}
		for _, head := range announcement.Heads {
			s.delivered(HeadsTopic, s.names[announcement.Origin], head)
		}
	}
}
