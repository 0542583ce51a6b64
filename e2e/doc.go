// Package e2e holds the tests that drive the built foggara binary as separate
// processes, on loopback. It exports nothing.
//
// The tests build the binary once. Set FOGGARA_E2E_BINARY to test another one.
package e2e
