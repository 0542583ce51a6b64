package flow

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

var (
	channel      = Channel{"test", [16]byte{1}}
	otherChannel = Channel{"test", [16]byte{2}}
)

func at(seq uint64) Prefix { return Prefix{seq, [32]byte{byte(seq), 1}} }

func op(seq, bytes uint64) Operation { return Operation{at(seq - 1), at(seq), bytes} }

func report(revision, seq, bytes uint64) Report {
	return Report{channel, revision, at(10), at(seq), bytes}
}

func edit(r Report, change func(*Report)) Report {
	change(&r)
	return r
}

// busySender has sent 11, 12 and 13, and holds a receipt for 11.
func busySender(t *testing.T) *Sender {
	s, err := Open(report(1, 10, 0), Limits{3, 120}, at(10))
	require.NoError(t, err)
	require.NoError(t, s.RecordSend(channel, []Operation{op(11, 30), op(12, 50), op(13, 20)}))
	accepted, err := s.Observe(report(2, 11, 30))
	require.NoError(t, err)
	require.True(t, accepted)
	require.Equal(t, Limits{1, 50}, s.Available())
	return s
}

func TestOpen(t *testing.T) {
	opening := report(1, 10, 0)
	for name, c := range map[string]struct {
		report   Report
		limits   Limits
		verified Prefix
		want     error
	}{
		"zero epoch":              {edit(opening, func(r *Report) { r.Channel.Epoch = [16]byte{} }), Limits{}, at(9), ErrInvalid},
		"zero revision":           {report(0, 10, 0), Limits{1, 1}, at(10), ErrInvalid},
		"received below base":     {report(1, 9, 5), Limits{1, 1}, at(9), ErrHistory},
		"another digest at base":  {edit(opening, func(r *Report) { r.Received.Digest[5] = 1 }), Limits{1, 1}, at(10), ErrHistory},
		"progress without bytes":  {report(1, 11, 0), Limits{1, 1}, at(11), ErrReport},
		"history before limits":   {opening, Limits{}, at(9), ErrHistory},
		"no operations":           {opening, Limits{0, 1}, at(10), ErrInvalid},
		"no bytes":                {opening, Limits{1, 0}, at(10), ErrInvalid},
		"a receiver with history": {report(4, 12, 99), Limits{2, 7}, at(12), nil},
	} {
		s, err := Open(c.report, c.limits, c.verified)
		require.ErrorIs(t, err, c.want, name)
		if err == nil {
			require.Equal(t, c.limits, s.Available())
			require.Equal(t, c.verified, s.Sent())
			require.Equal(t, c.verified, s.Received())
		}
	}
}

func TestRecordSendIsAllOrNothing(t *testing.T) {
	piece := Operation{at(13), at(13), 5}
	for name, c := range map[string]struct {
		operations []Operation
		want       error
		left       Limits
	}{
		"fills the window":       {[]Operation{op(14, 50)}, nil, Limits{0, 0}},
		"a piece of an item":     {[]Operation{piece}, nil, Limits{0, 45}},
		"a batch":                {[]Operation{{at(13), at(20), 1}}, nil, Limits{0, 49}},
		"one byte too many":      {[]Operation{op(14, 51)}, ErrCapacity, Limits{1, 50}},
		"can never fit":          {[]Operation{op(14, 121)}, ErrInvalid, Limits{1, 50}},
		"one operation too many": {[]Operation{op(14, 1), op(15, 1)}, ErrCapacity, Limits{1, 50}},
		"history before room":    {[]Operation{op(14, 60), op(16, 1)}, ErrHistory, Limits{1, 50}},
		"a repeat":               {[]Operation{op(13, 20)}, ErrHistory, Limits{1, 50}},
		"a rewrite":              {[]Operation{{at(13), Prefix{Seq: 13}, 1}}, ErrHistory, Limits{1, 50}},
		"no bytes":               {[]Operation{op(14, 0)}, ErrInvalid, Limits{1, 50}},
		"nothing":                {nil, ErrInvalid, Limits{1, 50}},
	} {
		s := busySender(t)
		require.ErrorIs(t, s.RecordSend(channel, c.operations), c.want, name)
		require.Equal(t, c.left, s.Available(), name)
	}
	require.ErrorIs(t, busySender(t).RecordSend(otherChannel, nil), ErrChannel)

	s, err := Open(report(1, 11, math.MaxUint64-5), Limits{3, 120}, at(11))
	require.NoError(t, err)
	require.ErrorIs(t, s.RecordSend(channel, []Operation{op(12, 6)}), ErrInvalid)
}

func TestObserveFreesOnlyWholeOperations(t *testing.T) {
	for name, c := range map[string]struct {
		report   Report
		accepted bool
		want     error
		left     Limits
	}{
		"one more":            {report(3, 12, 80), true, nil, Limits{2, 100}},
		"everything":          {report(9, 13, 100), true, nil, Limits{3, 120}},
		"nothing new":         {report(3, 11, 30), true, nil, Limits{1, 50}},
		"a repeat":            {report(2, 11, 30), false, nil, Limits{1, 50}},
		"an old one":          {report(1, 10, 0), false, nil, Limits{1, 50}},
		"a reused revision":   {report(2, 12, 80), false, ErrReport, Limits{1, 50}},
		"going back":          {report(3, 10, 0), false, ErrReport, Limits{1, 50}},
		"inside an operation": {report(3, 12, 81), false, ErrHistory, Limits{1, 50}},
		"beyond what is sent": {report(3, 14, 140), false, ErrHistory, Limits{1, 50}},
		"another digest":      {edit(report(3, 12, 80), func(r *Report) { r.Received.Digest[9] = 1 }), false, ErrHistory, Limits{1, 50}},
		"another base":        {edit(report(1, 12, 80), func(r *Report) { r.Base = at(9) }), false, ErrHistory, Limits{1, 50}},
		"an old epoch":        {edit(report(3, 12, 80), func(r *Report) { r.Channel = otherChannel }), false, ErrChannel, Limits{1, 50}},
	} {
		s := busySender(t)
		accepted, err := s.Observe(c.report)
		require.ErrorIs(t, err, c.want, name)
		require.Equal(t, c.accepted, accepted, name)
		require.Equal(t, c.left, s.Available(), name)
	}
}

func TestReopenNeedsANewChannel(t *testing.T) {
	s := busySender(t)
	fresh := edit(report(1, 10, 0), func(r *Report) { r.Channel = otherChannel })
	require.ErrorIs(t, s.Reopen(report(1, 10, 0), at(10)), ErrChannel)
	require.ErrorIs(t, s.Reopen(fresh, at(11)), ErrHistory)
	require.Equal(t, at(13), s.Sent())

	require.NoError(t, s.Reopen(fresh, at(10)))
	require.Equal(t, Limits{3, 120}, s.Available())
	require.Equal(t, at(10), s.Sent())
	require.ErrorIs(t, s.RecordSend(channel, []Operation{op(11, 1)}), ErrChannel)
}

func TestSenderAllocatesNothing(t *testing.T) {
	s, seq := busySender(t), uint64(13)
	require.Zero(t, testing.AllocsPerRun(100, func() {
		seq++
		sendErr := s.RecordSend(channel, []Operation{op(seq, 1)})
		for range s.Outstanding() {
		}
		if _, err := s.Observe(report(seq, seq, 87+seq)); err != nil || sendErr != nil {
			t.Fail()
		}
	}))
}

// Reports may be late, repeated or out of order: the ledger is always exactly
// what the newest of them has not covered.
func TestLedgerMatchesAModel(t *testing.T) {
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		receiver, err := NewReceiver(channel, at(10))
		require.NoError(t, err)
		s, err := Open(receiver.Report(), Limits{1 + random.IntN(8), 200}, at(10))
		require.NoError(t, err)
		var sent []Operation
		reports, covered := []Report{receiver.Report()}, 0
		for range 300 {
			switch arrived := len(reports) - 1; random.IntN(20) / 6 {
			case 0:
				next := Operation{s.Sent(), at(s.Sent().Seq + random.Uint64N(3)), 1 + random.Uint64N(80)}
				if free := s.Available(); free.Operations == 0 || free.Bytes < next.Bytes {
					require.ErrorIs(t, s.RecordSend(channel, []Operation{next}), ErrCapacity)
				} else {
					require.NoError(t, s.RecordSend(channel, []Operation{next}))
					sent = append(sent, next)
				}
			case 1:
				if arrived < len(sent) {
					require.NoError(t, receiver.Record(sent[arrived]))
					reports = append(reports, receiver.Report())
				}
			case 2:
				pick := max(0, arrived-random.IntN(4))
				accepted, err := s.Observe(reports[pick])
				require.NoError(t, err)
				require.Equal(t, pick > covered, accepted)
				covered = max(covered, pick)
			default:
				if s.limits.Operations < 32 {
					s.widen()
				}
			}
			require.True(t, slices.Equal(sent[covered:], slices.Collect(s.Outstanding())), "seed %d", seed)
		}
	}
}
