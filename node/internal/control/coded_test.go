package control_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestCodedMessagesOverJSON(t *testing.T) {
	all := newSidecars(t, "a", "b")
	call := func(s *sidecar, status int, method, body string) string {
		t.Helper()
		got, answer := s.post(t, "Bearer "+token, "CodedService/"+method, body)
		require.Equal(t, status, got, answer)
		return answer
	}
	a, b := all[0], all[1]
	call(b, http.StatusOK, "Expect", `{}`)
	require.JSONEq(t, `{"attempted":2,"delivered":1,"failed":0,"skipped":1,"failedValidators":[],"skippedValidators":[],"relays":0}`,
		call(a, http.StatusOK, "Broadcast", `{"payload":"aGk="}`))
	require.JSONEq(t, `{}`, call(b, http.StatusOK, "Receive", `{"wait":"0.05s"}`))

	call(b, http.StatusNotFound, "Expect", `{"origins":["a","nobody"]}`)
	call(b, http.StatusBadRequest, "Expect", `{"origins":["a"],"everybody":true}`)
	call(b, http.StatusOK, "Expect", `{"origins":["a"]}`)
	require.JSONEq(t, fmt.Sprintf(`{"message":{"from":%q,"fromName":"a","payload":"aGk=","dropped":0}}`, a.key), call(b, http.StatusOK, "Receive", `{}`))
	require.JSONEq(t, `{"maxPayload":16777216,"inboxMessages":0,"dropped":"0"}`, call(b, http.StatusOK, "Status", `{}`))

	if testing.Short() {
		return // the rest is 21 MiB of JSON
	}
	tooLarge := base64.StdEncoding.EncodeToString(make([]byte, 16<<20+1))
	require.Contains(t, call(a, http.StatusBadRequest, "Broadcast", `{"payload":"`+tooLarge+`"}`), "too large")
}
