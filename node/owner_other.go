//go:build !unix

package node

func (*Home) checkOwner() error { return nil }
