package direct

import (
	"fmt"
	"sync"
)

// names holds the listeners, or the handlers. The zero value is empty.
type names[T comparable] struct{ byName sync.Map }

func (n *names[T]) add(name string, v T) error {
	if _, taken := n.byName.LoadOrStore(name, v); taken {
		return fmt.Errorf("%q: %w", name, ErrNameTaken)
	}
	return nil
}

// get returns the zero T for a name that is free.
func (n *names[T]) get(name string) T {
	found, _ := n.byName.Load(name)
	v, _ := found.(T)
	return v
}

// remove frees name, unless another has taken it since v.
func (n *names[T]) remove(name string, v T) { n.byName.CompareAndDelete(name, v) }
