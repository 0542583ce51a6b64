//go:build !linux

package deploy

import "errors"

func become(int) error { return errors.New("the image is for Linux: run this in a container") }
