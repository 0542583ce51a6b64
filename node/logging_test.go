package node

import (
	"bytes"
	"encoding/json"
	stdlog "log"
	"os"
	"path/filepath"
	"testing"

	logging "github.com/ipfs/go-log/v2"
	"github.com/stretchr/testify/require"
)

func TestLogsAsJSON(t *testing.T) {
	before, dir := logging.GetConfig(), t.TempDir()
	defer logging.SetupLogging(before)
	t.Setenv("GOLOG_LOG_LEVEL", "")
	t.Setenv("GOLOG_LOG_FMT", "")
	logging.SetupLogging(logging.Config{Level: logging.LevelError, File: filepath.Join(dir, "out")})
	require.NoError(t, os.WriteFile(filepath.Join(dir, configName), []byte("[logging]\nformat = 'json'\nlevel = 'warn'"), 0o600))

	require.NoError(t, SetupLogging(dir, Logging{}))
	log.Info("hidden")
	log.Warnw("shown", "count", 1)
	stdlog.Print("from a library")
	require.NoError(t, SetupLogging(dir, Logging{Level: "error,foggara/node=debug"}))
	log.Debug("detail")
	require.ErrorContains(t, SetupLogging("", Logging{Level: "loud"}), "use debug, info")

	out, err := os.ReadFile(filepath.Join(dir, "out"))
	require.NoError(t, err)
	var messages []string
	for line := range bytes.Lines(out) {
		var entry struct{ Msg string }
		require.NoError(t, json.Unmarshal(line, &entry))
		messages = append(messages, entry.Msg)
	}
	require.Equal(t, []string{"shown", "from a library", "detail"}, messages)
}
