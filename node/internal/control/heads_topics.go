package control

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"connectrpc.com/connect"

	"github.com/foggara/foggara/internal/stored"
	"github.com/foggara/foggara/internal/text"
	"github.com/foggara/foggara/protocols/heads"
)

const (
	// TopicsFile is where a home keeps the topics that the API joined.
	TopicsFile = "data/topics.json"
	// logTopicPrefix starts the topics on which logs gossip their seals. The API only reads them.
	logTopicPrefix = "log/"
)

type savedTopics struct {
	stored.Versioned
	Topics []string `json:"topics"`
}

// topicList is the topics that the API joined. It outlives a restart.
type topicList struct {
	heads *heads.Service
	path  string // empty without a home

	mu    sync.Mutex
	names []string
}

// openTopics rejoins the topics saved in home.
func openTopics(service *heads.Service, home string) (*topicList, error) {
	l := &topicList{heads: service}
	if home == "" {
		return l, nil
	}
	l.path = filepath.Join(home, TopicsFile)
	var err error
	if l.names, err = ReadTopics(home); err != nil {
		return nil, err
	}
	for _, name := range l.names {
		if _, err := service.Join(name); err != nil {
			log.Warnw("cannot rejoin a topic", "topic", text.Clean(name), "err", err)
		}
	}
	return l, nil
}

// ReadTopics returns the topics saved in home.
func ReadTopics(home string) ([]string, error) {
	var saved savedTopics
	_, err := stored.ReadJSON(filepath.Join(home, TopicsFile), &saved, "delete it, and each topic is joined again on its next use")
	return slices.Compact(slices.Sorted(slices.Values(saved.Topics))), err
}

// joined returns the topic if the node is in it, for whatever reason.
func (l *topicList) joined(name string) *heads.Topic {
	topics := l.heads.Topics()
	if i := slices.IndexFunc(topics, func(t *heads.Topic) bool { return t.Name() == name }); i >= 0 {
		return topics[i]
	}
	return nil
}

// join also reports whether the node was not in the topic before.
func (l *topicList) join(name string) (topic *heads.Topic, fresh bool, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if topic := l.joined(name); topic != nil {
		return topic, false, nil
	}
	if strings.HasPrefix(name, logTopicPrefix) {
		return nil, false, connect.NewError(connect.CodeNotFound, fmt.Errorf("topic %.255q is reserved for a log that this node does not have: follow the log, or use another topic", name))
	}
	if topic, err = l.heads.Join(name); err != nil {
		return nil, false, err
	}
	if !slices.Contains(l.names, name) {
		l.names = append(l.names, name)
		// A full disk must not stop gossip.
		if err := stored.WriteJSON(l.path, &savedTopics{Topics: l.names}); err != nil {
			log.Errorw("a restart will forget a topic", "topic", name, "err", err)
		}
	}
	return topic, true, nil
}

func (l *topicList) leave(name string) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	topic, i := l.joined(name), slices.Index(l.names, name)
	switch {
	case topic != nil && i < 0:
		return connect.NewError(connect.CodeFailedPrecondition, fmt.Errorf("topic %q belongs to a log or to the embedding program, and cannot be left here", name))
	case i < 0:
		return connect.NewError(connect.CodeNotFound, fmt.Errorf("the daemon is not in topic %.255q: see foggara heads topics", name))
	}
	rest := slices.Delete(slices.Clone(l.names), i, i+1)
	if err := stored.WriteJSON(l.path, &savedTopics{Topics: rest}); err != nil {
		return err
	}
	l.names = rest
	if topic != nil {
		topic.Leave()
	}
	return nil
}
