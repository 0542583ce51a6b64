// Package stored has the errors that every stored format shares. Public
// packages export these very values, so one errors.Is covers a whole home.
package stored

import "errors"

var (
	// ErrNewerFormat means that a later release wrote the data.
	ErrNewerFormat = errors.New("format is newer than this release")
	// ErrDamaged means that the data cannot be parsed or fails a check. Its
	// text completes a sentence such as "the file is %w".
	ErrDamaged = errors.New("damaged")
)
