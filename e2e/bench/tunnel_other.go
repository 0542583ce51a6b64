//go:build !linux

package main

import (
	"errors"
	"os/exec"

	"github.com/foggara/foggara/internal/shaper"
)

func canTunnel() bool { return false }

func isolate(*exec.Cmd) {}

func startTunnel(shaper.Path, float64, string) error { return errors.ErrUnsupported }
