package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func readText(t *testing.T, path string) string {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return strings.ReplaceAll(string(data), "\r\n", "\n")
}

// The example is compiled and run by the tests of package node.
func TestTheReadmeSnippetIsPartOfAnExample(t *testing.T) {
	snippet := regexp.MustCompile("(?s)```go\n(.+?)```").FindStringSubmatch(readText(t, "../README.md"))
	require.NotNil(t, snippet)
	require.Contains(t, strings.ReplaceAll(readText(t, "../node/example_test.go"), "\n\t", "\n"), snippet[1])
}

func TestLinksInTheDocsLeadSomewhere(t *testing.T) {
	pages, err := filepath.Glob("../docs/*.md")
	require.NoError(t, err)
	link, heading := regexp.MustCompile(`\]\(([^):#\s]*)(?:#([^)]+))?\)`), regexp.MustCompile(`(?m)^#+ (.+)$`)
	punctuation := regexp.MustCompile(`[^\w -]`)
	for _, page := range append(pages, "../README.md") {
		for _, found := range link.FindAllStringSubmatch(readText(t, page), -1) {
			target := page
			if found[1] != "" {
				target = filepath.Join(filepath.Dir(page), found[1])
			}
			_, err := os.Stat(target)
			require.NoError(t, err, page)
			if found[2] == "" {
				continue
			}
			var anchors []string
			for _, title := range heading.FindAllStringSubmatch(readText(t, target), -1) {
				anchors = append(anchors, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(title[1]), ""), " ", "-"))
			}
			require.Contains(t, anchors, found[2], "%s links to %s", page, found[0])
		}
	}
}
