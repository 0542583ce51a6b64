// Bindings and cards, for Ed25519 validator keys.
import { publicKeyFromProtobuf, publicKeyFromRaw, publicKeyToProtobuf } from "@libp2p/crypto/keys";
import { peerIdFromPrivateKey, peerIdFromPublicKey } from "@libp2p/peer-id";
import { check, random64, schema, sha256 } from "./wire.js";

/** @import { Ed25519PrivateKey, PeerId } from "@libp2p/interface" */
/** @import { Codec } from "./wire.js" */

/**
 * @typedef {object} Binding
 * @property {string} network
 * @property {string} key the validator key, as scheme:hex
 * @property {Uint8Array} peer the binary peer ID
 * @property {bigint} serial
 * @property {bigint} expiry in milliseconds since 1970, or 0 for never
 */

const peerstore = schema("peerstore");
/** @type {Codec<{ body: Uint8Array, signature: Uint8Array }>} */
const Card = peerstore("Card");
/** @type {Codec<{ network: string, nodeKey: Uint8Array, sequence: string, binding?: Uint8Array, instance: string }>} */
const CardBody = peerstore("CardBody");

const BINDING_TAG = Buffer.from("\xfffoggara/binding/1", "latin1");
const CARD_TAG = Buffer.from("\xfffoggara/card/1", "latin1");

/** @param {Uint8Array} bytes */
const prefixed = (bytes) => Buffer.concat([Uint8Array.of(bytes.length >> 8, bytes.length & 0xff), bytes]);

/**
 * Writes a validator's public key as scheme:hex.
 * @param {Ed25519PrivateKey} key
 */
export const keyText = (key) => `ed25519:${Buffer.from(key.publicKey.raw).toString("hex")}`;

/**
 * Lays out the bytes that the validator key signs.
 * @param {Binding} binding
 */
export function signedBytes({ network, key, peer, serial, expiry }) {
  const [scheme, hex] = key.split(":");
  const numbers = Buffer.alloc(16);
  numbers.writeBigUInt64BE(serial);
  numbers.writeBigUInt64BE(expiry, 8);
  const fields = [Buffer.from(network), Buffer.from(scheme), Buffer.from(hex, "hex"), peer];
  return Buffer.concat([BINDING_TAG, ...fields.map(prefixed), numbers]);
}

/**
 * Parses a binding's binary form and checks its signature.
 * @param {Uint8Array} bytes
 * @returns {Promise<Binding>}
 */
export async function openBinding(bytes) {
  let rest = Buffer.from(bytes);
  const take = (/** @type {number} */ n) => {
    check(n <= rest.length, "the binding is cut short");
    const taken = rest.subarray(0, n);
    rest = rest.subarray(n);
    return taken;
  };
  const field = () => take(take(2).readUInt16BE());

  check(take(BINDING_TAG.length).equals(BINDING_TAG), "not a binding");
  const [network, scheme, key, peer] = [field(), field(), field(), field()];
  const [serial, expiry] = [take(8).readBigUInt64BE(), take(8).readBigUInt64BE()];
  const signed = bytes.subarray(0, bytes.length - rest.length);
  const signature = field();
  check(rest.length === 0, "bytes follow the binding");
  check(scheme.toString() === "ed25519" && key.length === 32, "this client verifies only Ed25519 keys");
  check(await publicKeyFromRaw(key).verify(signed, signature), "the validator did not sign the binding");
  return { network: network.toString(), key: `ed25519:${key.toString("hex")}`, peer, serial, expiry };
}

/**
 * Binds validatorKey to the node, and returns the node's card.
 * @param {string} network
 * @param {Ed25519PrivateKey} nodeKey
 * @param {Ed25519PrivateKey} validatorKey
 */
export async function makeCard(network, nodeKey, validatorKey) {
  const micros = BigInt(Date.now()) * 1000n;
  const peer = peerIdFromPrivateKey(nodeKey).toMultihash().bytes;
  const signed = signedBytes({ network, key: keyText(validatorKey), peer, serial: micros, expiry: 0n });
  const body = CardBody.encode({
    network,
    nodeKey: publicKeyToProtobuf(nodeKey.publicKey),
    sequence: String(micros),
    binding: Buffer.concat([signed, prefixed(await validatorKey.sign(signed))]),
    instance: random64(),
  });
  return Card.encode({ body, signature: await nodeKey.sign(Buffer.concat([CARD_TAG, body])) });
}

/** Validators decides for which key of a set a peer speaks. It knows no pins and no revocations. */
export class Validators {
  #network;
  /** @type {Map<string, Binding | undefined>} the highest binding seen of each key */
  #highest;

  /**
   * @param {string} network
   * @param {string[]} keys
   */
  constructor(network, keys) {
    this.#network = network;
    this.#highest = new Map(keys.map((key) => [key, undefined]));
  }

  /**
   * Returns the key that card proves for peer, or throws.
   * @param {Uint8Array} card
   * @param {PeerId} peer whom libp2p authenticated
   */
  async verify(card, peer) {
    const { body, signature } = Card.decode(card);
    const claim = CardBody.decode(body);
    const nodeKey = publicKeyFromProtobuf(claim.nodeKey);
    check(peerIdFromPublicKey(nodeKey).equals(peer), "the card is another peer's");
    check(await nodeKey.verify(Buffer.concat([CARD_TAG, body]), signature), "the node did not sign the card");
    check(claim.binding, "the card holds no binding");

    const binding = await openBinding(claim.binding);
    check(claim.network === this.#network && binding.network === this.#network, "the card is for another network");
    check(Buffer.compare(binding.peer, peer.toMultihash().bytes) === 0, "the binding names another peer");
    check(this.#highest.has(binding.key), "the key is not in the validator set");
    const known = this.#highest.get(binding.key);
    check(!known || !outranks(known, binding), "the key has a higher binding");
    this.#highest.set(binding.key, binding);
    check(binding.expiry === 0n || binding.expiry > Date.now(), "the binding has expired");
    return binding.key;
  }
}

/**
 * @param {Binding} a
 * @param {Binding} b
 */
function outranks(a, b) {
  if (a.serial !== b.serial) return a.serial > b.serial;
  return sha256(signedBytes(a)).compare(sha256(signedBytes(b))) < 0;
}
