// Package coded brings a large payload to every validator in about the time of
// one upload.
//
// The origin cuts the payload into a Reed-Solomon codeword of twice its size,
// and sends each live validator a share. Each forwards its share to all the
// others, and any half of the pieces rebuilds the payload. Where direct copies
// are faster, the same call sends those.
//
// A running node delivers a message at most once, whole, and with its origin
// proven by signature. All who deliver it get the same bytes. If one honest
// validator has it, every validator that it can reach gets it too, for 30 s and
// as far as their memory allows.
//
// Messages are not ordered and not stored, and an origin does not receive its
// own. An origin can send two different payloads: they are two messages.
package coded
