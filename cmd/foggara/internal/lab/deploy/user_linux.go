package deploy

import (
	"errors"
	"syscall"
)

func become(id int) error {
	return errors.Join(syscall.Setgroups(nil), syscall.Setgid(id), syscall.Setuid(id))
}
