package control_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestErrorsHaveCodes(t *testing.T) {
	s := newSidecars(t, "a")[0]
	for _, c := range []struct{ call, body, code string }{
		{"NodeService/Connect", `{"addr": "localhost"}`, "invalid_argument"},
		{"MessagesService/Send", `{"to": "a"}`, "invalid_argument"},
		{"MessagesService/Send", `{"to": "b"}`, "not_found"},
		{"MessagesService/Send", `{"to": "ed25519:xyz"}`, "invalid_argument"},
		{"MessagesService/Broadcast", `{"messages": [{"paylod": "aGk="}]}`, "invalid_argument"},
		{"MessagesService/Broadcast", `{"messages": [{"lane": 7}]}`, "invalid_argument"},
		{"MessagesService/Broadcast", `{"messages": [{}` + strings.Repeat(",{}", 1<<16) + `]}`, "invalid_argument"},
		{"MessagesService/Broadcast", `{"messages": [` + strings.Repeat(" ", 32<<20) + `]}`, "resource_exhausted"},
		{"LogService/Status", `{"name": "blocks"}`, "not_found"},
		{"LogService/Create", `{"name": ""}`, "invalid_argument"},
		{"LogService/Wait", `{"name": "blocks", "bookmark": "7"}`, "invalid_argument"},
	} {
		if testing.Short() && len(c.body) > 1<<20 {
			continue
		}
		_, answer := s.post(t, "Bearer "+token, c.call, c.body)
		require.Contains(t, answer, `"code":"`+c.code+`"`, "%s %.60s", c.call, c.body)
	}
}
