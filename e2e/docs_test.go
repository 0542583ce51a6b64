package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"syscall"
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

// The tutorial's sh blocks are one script, and its text blocks are lines that the script prints.
func TestTheTutorialRuns(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("bash"); err != nil || runtime.GOOS == "windows" {
		t.Skip("the tutorial needs Bash")
	}
	blocks := map[string]string{}
	for _, block := range regexp.MustCompile("(?s)```(\\w+)\n(.+?)```").FindAllStringSubmatch(readText(t, "../docs/tutorial.md"), -1) {
		blocks[block[1]] += block[2]
	}
	bin := t.TempDir()
	require.NoError(t, os.Symlink(binary, filepath.Join(bin, "foggara")))
	shell := exec.Command("bash", "-ec", "trap 'jobs -p | xargs -r kill' EXIT\n"+blocks["sh"])
	shell.Dir, shell.Env = t.TempDir(), append(os.Environ(), "PATH="+bin+":"+os.Getenv("PATH"))
	tutorial := spawnCommand(t, nil, shell)
	// Before the kill that ends every process, so that the trap can stop the daemons.
	t.Cleanup(func() {
		_ = shell.Process.Signal(syscall.SIGTERM)
		<-tutorial.done
	})
	printed := tutorial.wait().ok()
	require.NotEmpty(t, blocks["text"])
	for line := range strings.Lines(blocks["text"]) {
		require.Contains(t, printed, line)
		_, printed, _ = strings.Cut(printed, line)
	}
}
