// Head announcements, heard over gossipsub.
import { publicKeyFromProtobuf } from "@libp2p/crypto/keys";
import { TopicValidatorResult } from "@libp2p/interface";
import { peerIdFromMultihash, peerIdFromPublicKey } from "@libp2p/peer-id";
import { decode as decodeMultihash } from "multiformats/hashes/digest";
import { check, schema, sha256 } from "./wire.js";

/** @import { PubSub } from "@libp2p/interface" */
/** @import { Codec } from "./wire.js" */
/** @typedef {{ origin: string, timestamp: bigint, heads: Uint8Array[], id: Buffer }} Heads */

const heads = schema("protocols/heads");
/** @type {Codec<{ body: Uint8Array, signature: Uint8Array }>} */
const SignedAnnouncement = heads("SignedAnnouncement");
/**
 * @type {Codec<{ network: string, topic: string, origin: Uint8Array, timestamp: string, heads: Uint8Array[],
 *   publicKey: Uint8Array }>}
 */
const Announcement = heads("Announcement");

/**
 * Parses and verifies an announcement, or throws.
 * @param {Uint8Array} data
 * @param {string} network
 * @param {string} topic
 * @returns {Promise<Heads>}
 */
export async function openAnnouncement(data, network, topic) {
  const { body, signature } = SignedAnnouncement.decode(data);
  const fields = Announcement.decode(body);
  const publicKey = fields.publicKey.length > 0 ? fields.publicKey : undefined;
  const canonical = SignedAnnouncement.encode({ body: Announcement.encode({ ...fields, publicKey }), signature });
  check(Buffer.compare(canonical, data) === 0, "the announcement is not in canonical form");
  check(fields.network === network && fields.topic === topic, "the announcement is for another network or topic");
  const origin = peerIdFromMultihash(decodeMultihash(fields.origin));
  const key = origin.publicKey ?? publicKeyFromProtobuf(fields.publicKey);
  check(peerIdFromPublicKey(key).equals(origin), "the public key is not the origin's");
  const signed = Buffer.concat([Buffer.from("foggara/heads/1:"), body]);
  check(await key.verify(signed, signature), "the origin did not sign the announcement");
  return { origin: origin.toString(), timestamp: BigInt(fields.timestamp), heads: fields.heads, id: sha256(data) };
}

/**
 * Subscribes to a topic, and returns a map that follows each origin's latest heads.
 * @param {PubSub} pubsub
 * @param {string} network
 * @param {string} topic
 */
export function followHeads(pubsub, network, topic) {
  /** @type {Map<string, Heads>} */
  const latest = new Map();
  const name = `/foggara/heads/1/${network}/${topic}`;
  // Checking in the validator keeps gossipsub from forwarding a forgery.
  pubsub.topicValidators.set(name, async (_, { data }) => {
    const heard = await openAnnouncement(data, network, topic).catch(() => undefined);
    if (!heard) return TopicValidatorResult.Reject;
    const held = latest.get(heard.origin);
    if (!held || (heard.timestamp === held.timestamp ? heard.id.compare(held.id) > 0 : heard.timestamp > held.timestamp)) {
      latest.set(heard.origin, heard);
    }
    return TopicValidatorResult.Accept;
  });
  pubsub.subscribe(name);
  return latest;
}
