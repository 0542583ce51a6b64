package cli

import (
	"go/scanner"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// libraryStrings returns the string literals of the packages that programs import.
// The control API and its socket are left out, since they speak to a daemon's operator.
func libraryStrings(t *testing.T) (literals []string) {
	for _, dir := range []string{"internal", "node", "peerstore", "protocols", "testnet"} {
		require.NoError(t, filepath.WalkDir(filepath.Join("../../../..", dir), func(path string, entry fs.DirEntry, err error) error {
			if err == nil && (entry.Name() == "control" || entry.Name() == "socket") {
				return fs.SkipDir
			}
			if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
				return err
			}
			source, err := os.ReadFile(path)
			var s scanner.Scanner
			s.Init(token.NewFileSet().AddFile(path, -1, len(source)), source, nil, 0)
			for _, kind, literal := s.Scan(); kind != token.EOF; _, kind, literal = s.Scan() {
				if kind == token.STRING {
					literals = append(literals, literal)
				}
			}
			return err
		}))
	}
	return literals
}

func TestTheLibraryNamesRemediesAndTheCommandLineTheirCommands(t *testing.T) {
	var names []string
	for _, cmd := range newRootCommand(&app{}).Commands() {
		names = append(names, cmd.Name())
	}
	command := regexp.MustCompile(`[ (]foggara (` + strings.Join(names, "|") + `)\b|[ (]--[a-z]`)
	literals := libraryStrings(t)
	for _, literal := range literals {
		// This one speaks of a chain's own tool.
		if !strings.Contains(literal, "pagination.limit") {
			require.NotRegexp(t, command, literal, "name the remedy, and list its command in remedies")
		}
	}
	for _, r := range remedies {
		require.True(t, slices.ContainsFunc(literals, func(s string) bool { return strings.Contains(s, r.phrase) }), "the library no longer says %q", r.phrase)
	}
	require.Equal(t, "it has expired: bind again (foggara bind) to renew it", withCommand("it has expired: bind again to renew it"))
}
