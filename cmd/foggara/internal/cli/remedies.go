package cli

import "strings"

// remedies has the command for each remedy that the library names. The library
// speaks to programmers, and its words also arrive as text, in warnings and
// reasons. A longer phrase stands before any that it begins with.
var remedies = []struct{ phrase, command string }{
	{"initialise the home", "foggara init"},
	{"accept its loss", "foggara init --accept-missing"},
	{"join through any member", "foggara run --join MULTIADDR"},
	{"start the node there", "foggara run"},
	{"name another port", "in config.toml, or with --listen"},
	{"as that node gives it", "foggara status"},
	{"copy the node's ID", "foggara id"},
	{"lift the ban", "foggara peers unban"},
	{"bind again", "foggara bind"},
	{"bind this node", "foggara bind"},
	{"bind with the key", "foggara bind --key"},
	{"claim the pin there", "foggara bind --pinned"},
	{"sign offline with the key's own tool", "foggara bind request --help"},
	{"set the one you want", "foggara validators set"},
	{"it is a validator set", "foggara validators set reads it"},
	{"give the whole key", "foggara validators --json"},
	{"a name from the set", "foggara validators"},
	{"list its public key", "foggara key show"},
	{"name the scheme", "--scheme"},
	{"leave the scheme out", "--scheme"},
	{"its 64 hex digits from the log's status", "foggara log status"},
	{"resync the log", "foggara log resync"},
	{"give each record's LSN with AppendAt", "--at"},
}

var remedyReplacer = func() *strings.Replacer {
	var pairs []string
	for _, r := range remedies {
		pairs = append(pairs, r.phrase, r.phrase+" ("+r.command+")")
	}
	return strings.NewReplacer(pairs...)
}()

// withCommand adds its command to each remedy in a message of the library.
func withCommand(message string) string { return remedyReplacer.Replace(message) }

func withCommands(messages []string) (out []string) {
	for _, message := range messages {
		out = append(out, withCommand(message))
	}
	return out
}
