// A Foggara validator on js-libp2p, written from docs/protocol.md. It shows that the page is enough to interoperate,
// and is no product: it dials one node, and leaves out the DHT, statements, head repair and logs.
import "./polyfill.js";
import { EventEmitter } from "node:events";
import { gossipsub } from "@chainsafe/libp2p-gossipsub";
import { noise } from "@chainsafe/libp2p-noise";
import { yamux } from "@chainsafe/libp2p-yamux";
import { generateKeyPair } from "@libp2p/crypto/keys";
import { identify } from "@libp2p/identify";
import { tcp } from "@libp2p/tcp";
import { multiaddr } from "@multiformats/multiaddr";
import { createLibp2p } from "libp2p";
import { followHeads } from "./heads.js";
import { makeCard, Validators } from "./identity.js";
import { checkNetwork, fetchNetwork, MEMBERSHIP } from "./membership.js";
import { Hello, LANE, PEERING, Peering } from "./peering.js";
import { asError, check, random64, sha256, Wire } from "./wire.js";

/** @import { Connection, Ed25519PrivateKey, IncomingStreamData, Libp2p, PubSub } from "@libp2p/interface" */
/** @import { Network } from "./membership.js" */
/** @import { Lane } from "./peering.js" */
/** @typedef {{ from: string, lane: Lane, payload: Buffer }} Message */
/** @typedef {Libp2p<{ pubsub: PubSub }>} Host */

/**
 * Joins the network of the node at address, as the validator with that key.
 * @param {string} address a TCP multiaddr that ends in /p2p/ID
 * @param {Ed25519PrivateKey} validatorKey
 */
export async function join(address, validatorKey) {
  const privateKey = await generateKeyPair("Ed25519");
  const host = await createLibp2p({
    privateKey,
    transports: [tcp()],
    connectionEncrypters: [noise()],
    streamMuxers: [yamux()],
    services: {
      identify: identify(),
      pubsub: gossipsub({ globalSignaturePolicy: "StrictSign", msgIdFn: ({ data }) => sha256(data) }),
    },
  });
  try {
    const connection = await host.dial(multiaddr(address));
    const network = await fetchNetwork(connection);
    const client = new Client(host, network, await makeCard(network.name, privateKey, validatorKey));
    await client.start(connection);
    return client;
  } catch (error) {
    await host.stop();
    throw error;
  }
}

/** @extends {EventEmitter<{ up: [key: string], down: [key: string, reason: Error], message: [Message] }>} */
export class Client extends EventEmitter {
  #self;
  #validators;
  /** @type {Map<Connection, Peering>} */
  #accepted = new Map();
  /** @type {Map<string, Peering>} those whose lanes are open, by validator key */
  #live = new Map();

  /**
   * @param {Host} host
   * @param {Network} network
   * @param {Uint8Array} card
   */
  constructor(host, network, card) {
    super();
    this.host = host;
    this.network = network.name;
    this.#self = { network: network.name, card, instance: random64() };
    this.#validators = new Validators(network.name, network.validators?.map(({ key }) => key) ?? []);
  }

  /**
   * Serves the protocols, and only then shows the card, on which the node opens a peering.
   * @param {Connection} connection
   */
  async start(connection) {
    const { network, card } = this.#self;
    await this.#serve(MEMBERSHIP, ({ stream }) => checkNetwork(stream, network, card));
    await this.#serve(PEERING, (incoming) => this.#acceptPeering(incoming));
    await this.#serve(LANE, async (incoming) => {
      const peering = this.#accepted.get(incoming.connection);
      check(peering, "a lane has no peering");
      await peering.acceptLane(incoming.stream);
    });
    await checkNetwork(await connection.newStream(MEMBERSHIP), network, card);
  }

  /** Lists the keys with a live peering. */
  reachable() {
    return [...this.#live.keys()];
  }

  /**
   * Resolves once the message is written.
   * @param {string} key
   * @param {Lane} lane
   * @param {Uint8Array} payload
   */
  async send(key, lane, payload) {
    const peering = this.#live.get(key);
    check(peering, `${key} is unreachable`);
    await peering.send(lane, payload);
  }

  /**
   * Returns a map that follows each origin's latest heads on a topic.
   * @param {string} topic
   */
  followHeads(topic) {
    return followHeads(this.host.services.pubsub, this.network, topic);
  }

  async close() {
    for (const peering of this.#accepted.values()) peering.end("the client is closed");
    await this.host.stop();
  }

  /**
   * @param {string} protocol
   * @param {(incoming: IncomingStreamData) => Promise<void>} handler
   */
  #serve(protocol, handler) {
    return this.host.handle(protocol, (incoming) => {
      handler(incoming).catch((error) => incoming.stream.abort(asError(error)));
    });
  }

  /** @param {IncomingStreamData} incoming */
  async #acceptPeering({ stream, connection }) {
    const control = new Wire(stream, 32 << 10);
    const hello = Hello.decode(await control.read());
    let from, peering;
    try {
      check(hello.network === this.network, "the hello is for another network");
      const key = (from = await this.#validators.verify(hello.card, connection.remotePeer));
      peering = new Peering(connection, control, hello, (lane, payload) => {
        this.emit("message", { from: key, lane, payload });
      });
    } catch (error) {
      await control.write(Hello.encode({ refusal: { reason: asError(error).message } }));
      return control.close();
    }
    await this.#run(from, connection, peering);
  }

  /**
   * @param {string} key
   * @param {Connection} connection
   * @param {Peering} peering
   */
  async #run(key, connection, peering) {
    this.#accepted.get(connection)?.end("the node opened a new peering");
    this.#accepted.set(connection, peering);
    peering.ended.addEventListener("abort", () => {
      this.#accepted.delete(connection);
      if (this.#live.delete(key)) this.emit("down", key, peering.ended.reason);
    });
    await peering.accept(this.#self).catch(peering.end);
    if (peering.ended.aborted) return;
    this.#live.set(key, peering);
    this.emit("up", key);
  }
}
