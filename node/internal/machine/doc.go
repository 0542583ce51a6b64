// Package machine reads the operating system's limits that a node runs into. A
// figure that a system does not give is 0.
package machine
