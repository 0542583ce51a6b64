// Package soak holds a seeded test that runs whole nodes through random faults
// in virtual time, and checks the promises about messages, logs and heads.
// docs/testing.md says how to run it.
package soak
