package e2e

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// curl posts body from within the home, and returns the body of the answer.
func (h *home) curl(contentType, body string, args ...string) string {
	h.t.Helper()
	common := []string{"-q", "-sS", "--noproxy", "*", "--max-time", "60", "-H", "Content-Type: " + contentType, "--data-binary", "@-"}
	cmd := exec.CommandContext(h.t.Context(), "curl", append(common, args...)...)
	var stderr bytes.Buffer
	cmd.Dir, cmd.Stdin, cmd.Stderr = h.dir, strings.NewReader(body), &stderr
	out, err := cmd.Output()
	require.NoError(h.t, err, stderr.String())
	return string(out)
}

func onSocket(call string) []string {
	return []string{"--unix-socket", "control.sock", "http://foggara/foggara.v1." + call}
}

func TestTheAPIFromCurl(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("curl"); err != nil {
		t.Skip("curl is not installed")
	}
	v := newValidators(t, 2, quic)
	a, b := v[0], v[1]
	token, listen := rand.Text(), fmt.Sprint("127.0.0.1:", freePort(t))
	a.configure(fmt.Sprintf("[control]\nlisten = %q\ntoken_file = %q\n", listen, writeFile(t, "token", token+"\n")))
	startMesh(v...)
	call := func(h *home, call, body string) result {
		return result{t: t, command: call, stdout: h.curl("application/json", body, onSocket(call)...)}
	}

	status := decode[nodeStatus](call(a, "NodeService/Status", "{}"))
	require.Equal(t, nodeStatus{a.id, "e2e", a.key, []string{a.addr()}, []string{}, 1}, status)

	require.Equal(t, counts{2, 1, 0, 1, []string{}},
		decode[counts](call(a, "MessagesService/Broadcast", `{"messages": [{"payload": "aGVsbG8=", "lane": "LANE_BULK"}]}`)))
	require.Equal(t, []message{{a.key, "LANE_BULK", []byte("hello")}},
		decode[struct{ Messages []message }](call(b, "MessagesService/Receive", "{}")).Messages)
	require.JSONEq(t, `{"messages": []}`, call(b, "MessagesService/Receive", `{"wait": "0.05s"}`).stdout)
	require.Equal(t, "not_found", decode[struct{ Code string }](call(a, "MessagesService/Send", `{"to": "val9"}`)).Code)

	require.Equal(t, "writer", decode[struct{ Role string }](call(a, "LogService/Create", `{"name": "blocks"}`)).Role)
	require.JSONEq(t, `{"bookmark": "1:1"}`, call(a, "LogService/Append", `{"name": "blocks", "records": [{"payload": "aGVsbG8="}]}`).stdout)
	require.Equal(t, "hello\n", a.log("read").ok())

	// A stream puts a flag byte and a length before each message.
	stream := a.curl("application/connect+json", "\x00\x00\x00\x00\x11"+`{"name":"blocks"}`, onSocket("LogService/Read")...)
	require.JSONEq(t, `{"records": [{"lsn": "1", "term": "1", "payload": "aGVsbG8=", "proof": ""}]}`, stream[5:][:stream[4]])

	url := "http://" + listen + "/foggara.v1.NodeService/Status"
	require.Contains(t, a.curl("application/json", "{}", url), "unauthenticated")
	require.Contains(t, a.curl("application/json", "{}", "-H", "Authorization: Bearer "+token, url), a.id)
}
