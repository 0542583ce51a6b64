// Joining: the network's description, and the network check.
import { parse } from "smol-toml";
import { check, schema, Wire } from "./wire.js";

/** @import { Connection, Stream } from "@libp2p/interface" */
/** @import { Codec } from "./wire.js" */
/** @typedef {{ name: string, validators?: { key: string }[] }} Network the parts of network.toml that the client uses */

export const MEMBERSHIP = "/foggara/membership/1";

const membership = schema("protocols/membership");
/** @type {Codec<{ network: string, card: Uint8Array }>} */
const Hello = membership("Hello");
/** @type {Codec<{ text: Uint8Array }>} */
const Description = membership("Description");

/**
 * Asks a member for its network.toml.
 * @param {Connection} connection
 */
export async function fetchNetwork(connection) {
  const wire = new Wire(await connection.newStream("/foggara/join/1"), (32 << 20) + 16);
  const { text } = Description.decode(await wire.read());
  await wire.close();
  const network = parse(new TextDecoder().decode(text));
  check(typeof network.name === "string", "the peer serves no network.toml");
  return /** @type {Network} */ (network);
}

/**
 * Runs either side of the network check: neither Hello depends on the other.
 * @param {Stream} stream
 * @param {string} network
 * @param {Uint8Array} card
 */
export async function checkNetwork(stream, network, card) {
  const wire = new Wire(stream, 96 << 10);
  await wire.write(Hello.encode({ network, card }));
  const theirs = Hello.decode(await wire.read());
  await wire.close();
  check(theirs.network === network, `the peer is on the network ${JSON.stringify(theirs.network)}`);
}
