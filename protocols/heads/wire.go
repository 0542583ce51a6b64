package heads

import (
	"bufio"
	"errors"
	"io"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/internal/frame"
	"github.com/foggara/foggara/protocols/heads/internal/pb"
)

const (
	maxOpenFrame      = 1 << 10
	maxDeliveryFrame  = maxEncodedSize + 16
	maxInventoryFrame = 64 << 10

	inventoryChunk = 256  // entries of each list in one frame
	maxInventory   = 8192 // entries of each list in all
	maxOriginSize  = 64   // a peer ID has at most 44 bytes
)

var (
	errInventory = errors.New("malformed or oversized inventory")
	errSurplus   = errors.New("the peer sent more than was due")
)

// inventory is what a node offers and asks for in an exchange.
type inventory struct {
	have []version
	want []peer.ID
}

func writeInventory(w io.Writer, inv inventory) error {
	have, want := inv.have[:min(len(inv.have), maxInventory)], inv.want[:min(len(inv.want), maxInventory)]
	for {
		var m pb.Inventory
		for ; len(have) > 0 && len(m.Have) < inventoryChunk; have = have[1:] {
			v := have[0]
			m.Have = append(m.Have, &pb.Version{Origin: []byte(v.origin), Timestamp: v.timestamp, Id: v.id[:]})
		}
		for ; len(want) > 0 && len(m.Want) < inventoryChunk; want = want[1:] {
			m.Want = append(m.Want, []byte(want[0]))
		}
		m.More = len(have)+len(want) > 0
		if err := frame.Write(w, &m); err != nil || !m.More {
			return err
		}
	}
}

func readInventory(r io.Reader) (inventory, error) {
	var inv inventory
	for range maxInventory / inventoryChunk {
		var m pb.Inventory
		if err := frame.Read(r, &m, maxInventoryFrame); err != nil {
			return inventory{}, err
		}
		if len(m.Have) > inventoryChunk || len(m.Want) > inventoryChunk {
			break
		}
		for _, v := range m.Have {
			if len(v.Origin) > maxOriginSize || len(v.Id) != len(ID{}) {
				return inventory{}, errInventory
			}
			inv.have = append(inv.have, version{peer.ID(v.Origin), v.Timestamp, ID(v.Id)})
		}
		for _, origin := range m.Want {
			if len(origin) > maxOriginSize {
				return inventory{}, errInventory
			}
			inv.want = append(inv.want, peer.ID(origin))
		}
		if !m.More {
			return inv, nil
		}
	}
	return inventory{}, errInventory
}

// deliver writes the announcements and ends this side of the stream.
func deliver(s network.Stream, announcements []Announcement) error {
	w := bufio.NewWriter(s)
	for _, a := range announcements {
		data, err := a.MarshalBinary()
		if err != nil {
			return err
		}
		if err := frame.Write(w, &pb.Delivery{Announcement: data, Ttl: uint32(a.TTL)}); err != nil {
			return err
		}
	}
	if err := w.Flush(); err != nil {
		return err
	}
	return s.CloseWrite()
}

// awaitEnd succeeds if the stream ends here.
func awaitEnd(r io.Reader) error {
	switch _, err := io.ReadFull(r, make([]byte, 1)); {
	case err == nil:
		return errSurplus
	case errors.Is(err, io.EOF):
		return nil
	default:
		return err
	}
}
