package tomlfile

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

type document struct {
	Name  string   `toml:"name"`
	Tags  []string `toml:"tags"`
	Table struct {
		Count int   `toml:"count"`
		On    bool  `toml:"on"`
		Level uint8 `toml:"level"`
	} `toml:"table"`
	Items []struct {
		Key   string `toml:"key"`
		Parts []struct {
			Size float64 `toml:"size"`
		} `toml:"parts"`
	} `toml:"items"`
}

const sample = `name = "a"
tags = [
  "x",
  "y",
]
[table]
count = 1
[[items]]
key = "first"
parts = [
  { size = 1 },
  { size = 2 },
]
[[items]]
[[items.parts]]
[[items.parts]]
SIZE = 3
`

func TestMistakesNameLineAndRemedy(t *testing.T) {
	for data, want := range map[string]string{
		"\nnme = 1":                  `f.toml:2: unknown key "nme": remove it, or use one of items, name, table, tags`,
		"[table]\ncuont = 1":         `f.toml:2: unknown key "table.cuont": remove it, or use one of count, level, on`,
		"[tabel]\ncount = 1":         `f.toml:1: unknown key "tabel"`,
		"[[items]]\n\ntags = []":     `f.toml:3: unknown key "items.tags": move tags above the first [table]`,
		"tags = 'x'":                 `f.toml:1: tags has the wrong type: write a list of quoted texts`,
		"[table]\non = 'yes'":        `f.toml:2: table.on has the wrong type: write true or false`,
		"[table]\ncount = '1'":       `f.toml:2: table.count has the wrong type: write a whole number`,
		"[table]\nlevel = -1":        `f.toml:2: the number -1 is too small: write 0 or more`,
		"[table]\nlevel = 256":       `f.toml:2: the number 256 is too large`,
		"items = ['a']":              `f.toml:1: items has the wrong type: write each one under its own [[items]]`,
		"name = 'a'\nName = 'b'":     `f.toml:2: name is already set on line 1`,
		"name = 'a'\nname = 'b'":     `f.toml:2: name is already set on line 1`,
		"[table]\n[table]":           `f.toml:2: not valid TOML`,
		"name.first = 'a'":           `f.toml:1: name has the wrong type: write text`,
		"[table]\ncount = 1.5":       `f.toml:2: table.count has the wrong type: write a whole number`,
		"[[table]]":                  `f.toml:1: table has the wrong type: write its keys under [table]`,
		"items = [{key = 1}]":        `f.toml:1: items`,
		"\n\nname = \u201ca\u201d\n": `f.toml:3: the character U+201C is not valid TOML here`,
		"name =\u00a0'a'":            `f.toml:1: the character U+00A0`,
		"name = '\xff'":              `f.toml: the file is not UTF-8`,
	} {
		_, err := Decode("f.toml", []byte(data), &document{})
		require.ErrorContains(t, err, want, data)
	}
}

func TestLargeFileIsRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), "big.toml")
	require.NoError(t, os.WriteFile(path, make([]byte, MaxSize+1), 0o600))
	_, err := Read(path)
	require.ErrorContains(t, err, "larger than 8 MiB")
}

func FuzzDecode(f *testing.F) {
	f.Add([]byte(sample))
	f.Add([]byte("table.count = 1\nitems = [{key = 'a', parts = [{}]}]\n[x.'y']"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if _, err := Decode("f.toml", data, &document{}); err != nil {
			require.Regexp(t, `^f\.toml[^\n\x1b]*$`, err.Error())
		}
	})
}
