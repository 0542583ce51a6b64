package testnet

import (
	"io/fs"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestInitWritesHomesThatNewReuses(t *testing.T) {
	dir := t.TempDir()
	homes, err := Init(dir, Layout{Validators: 2, Followers: 1})
	require.NoError(t, err)
	_, err = Init(dir, Layout{Validators: 5})
	require.ErrorIs(t, err, fs.ErrExist)
	_, err = New(Config{Dir: dir, Validators: 3})
	require.ErrorContains(t, err, "holds 2 validators and 1 followers")

	net, err := New(Config{Dir: dir, Loopback: true})
	require.NoError(t, err)
	defer net.Close()
	require.Len(t, net.Members(), 3)
	for i, m := range net.Members() {
		require.Equal(t, homes[i].Addrs[0], m.Addr())
		require.Equal(t, homes[i].Key, m.Key())
	}
	require.Equal(t, homes[1].Key, net.Member("v1").Signer().Key())
	require.Nil(t, net.Member("f0").Signer())
}
