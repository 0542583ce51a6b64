// Package soak holds a seeded test that runs whole nodes through random faults and
// lies in virtual time, and checks what each protocol promises. docs/testing.md says
// how to run it.
package soak
