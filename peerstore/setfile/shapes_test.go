package setfile_test

import (
	"fmt"
	"testing"

	"github.com/libp2p/go-libp2p/core/test"
	"github.com/stretchr/testify/require"
)

func TestEveryShapeOfJSONGivesItsSet(t *testing.T) {
	const (
		sdkA   = `{"@type":"/cosmos.crypto.ed25519.PubKey","key":"$a"}`
		sdkS   = `{"key":"$s","@type":"/cosmos.crypto.secp256k1.PubKey"}`
		cometB = `{"type":"tendermint/PubKeyEd25519","value":"$b"}`
		create = `{"@type":"/cosmos.staking.v1beta1.MsgCreateValidator","description":{"moniker":"one"},"pubkey":` + sdkA + `,"value":{"amount":"5"}}`
		gentxs = `"genutil":{"gen_txs":[{"body":{"messages":[{"@type":"/x.MsgSetOrchestrator"},` + create + `]},"auth_info":{"signer_infos":[{"public_key":` + sdkS + `}]}}]}`
		amino  = `[{"value":{"msg":[{"type":"cosmos-sdk/MsgCreateValidator","value":{"Description":{"moniker":"one"},"pubkey":"$aminos","value":{"amount":"5"}}}]}}]`
	)
	c := newTemplates(t)
	for template, want := range map[string]string{
		`{"consensus":{"params":{}},"app_state":{` + gentxs + `}}`:                                                     "a/one/5",
		`{"result":{"genesis":{"validators":null,"app_state":{` + gentxs + `}}}}`:                                      "a/one/5",
		`{"app_state":{` + gentxs + `},"validators":[{"pub_key":` + cometB + `,"power":9}]}`:                           "b//9",
		`{"app_state":{"staking":{"validators":[1]}},"consensus":{"validators":[{"pub_key":` + cometB + `}]}}`:         "b//0",
		`{"app_state":{"genutil":{"gentxs":` + amino + `}}}`:                                                           "s/one/5",
		`{"app_state":{"gentxs":` + amino + `}}`:                                                                       "s/one/5",
		`{"app_state":{"ccvconsumer":{"provider":{"initial_val_set":[{"pub_key":{"ed25519":"$a"},"power":"3"}]}}}}`:    "a//3",
		`{"appState":{"ccvconsumer":{"initialValSet":[{"pubKey":{"secp256k1":"$s"},"power":"3"}]}}}`:                   "s//3",
		`{"validators":[{"pub_key":{"Sum":{"type":"tendermint.crypto.PublicKey_Ed25519","value":{"ed25519":"$a"}}}}]}`: "a//0",
		`{"validators":[{"pub_key":{"@type":"/tm.PubKeyEd25519","value":"$a"},"power":"2","name":"gno"}]}`:             "a/gno/2",
		`{"validators":[{"pub_key":{"type":"ed25519","data":"$hexa"},"power":2}]}`:                                     "a//2",
		`[{"pub_key":` + cometB + `,"voting_power":"4"}]`:                                                              "b//4",
		`{"validators":[{"consensus_pubkey":` + cometB + `,"status":"BOND_STATUS_BONDED","tokens":"7","description":{"moniker":"in"}},
			{"consensus_pubkey":` + sdkA + `,"status":"BOND_STATUS_UNBONDED"},{"consensus_pubkey":` + sdkS + `,"status":3,"jailed":true}],
			"pagination":{"total":"3"}}`: "b/in/7",
		`{"result":[{"consensus_pubkey":"$aminoa","status":2,"tokens":"1"},{"consensus_pubkey":"$aminob","status":1}]}`: "a//1",
		`{"validators":[{"consensus_pubkey":` + sdkA + `,"status":2},{"consensus_pubkey":` + cometB + `,"status":3}]}`:  "b//0",
		`{"validators":[{"consensus_pubkey":` + sdkA + `}],"pagination":{"next_key":"AA==","total":"2"}}
			{"validators":[{"consensus_pubkey":` + cometB + `}],"pagination":{"next_key":null,"total":"0"}}`: "a//0 b//0",
		`{"validators":[{"identityPubkey":"$58a","activatedStake":15000000000000001,"delinquent":true},
			{"identityPubkey":"$58b","activatedStake":0},{"identityPubkey":"$58a","activatedStake":2}]}`: "a//15000000000000003",
		`{"result":{"current":[{"nodePubkey":"$58a","activatedStake":1e3}],"delinquent":[{"nodePubkey":"$58b","activatedStake":2}]}}`: "a//1000 b//2",
	} {
		c.reads(t, template, want)
	}
	consumer := `{"app_state":{"ccvconsumer":{"provider":{"client_state":{"chain_id":"hub"},"initial_val_set":[{"pub_key":{"ed25519":"$a"}}]}}},"chain_id":"own"}`
	require.Equal(t, "own", c.reads(t, consumer, "a//0").Network)
	c.refuses(t, `{"validators":[{"consensus_pubkey":`+sdkA+`}],"pagination":{"next_key":"AA=="}}`, "pagination.limit")
	c.refuses(t, `{"validators":[{"consensus_pubkey":`+sdkA+`,"jailed":true}]}`, "none of the 1")
	c.refuses(t, `{"validators":[{"pub_key":"$aminoax"}]}`, "validator 1: the key's bech32 is damaged")
	c.refuses(t, `{"code":3,"message":"no such height"}`, "no such height")
}

func TestOurOwnListingGivesOnlyTheSetAndItsPins(t *testing.T) {
	id := test.RandPeerIDFatal(t)
	file := newTemplates(t).reads(t, fmt.Sprintf(`{"validators":[
		{"key":"$keya","name":"bound","peerId":%[1]q,"state":"self","pinned":false,"weight":4},
		{"key":"$keyb","name":"pinned","peerId":%[1]q,"state":"reachable","pinned":true,"weight":0},
		{"key":"$keys","state":"unknown","leaving":true}]}`, id), "a/bound/4 b/pinned/0")
	require.Empty(t, file.Validators[0].Peer)
	require.Equal(t, id, file.Validators[1].Peer)
}
