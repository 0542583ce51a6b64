// A js-libp2p peer with default settings, which knows nothing of Foggara.
import "../src/polyfill.js";
import assert from "node:assert/strict";
import { test } from "node:test";
import { gossipsub } from "@chainsafe/libp2p-gossipsub";
import { noise } from "@chainsafe/libp2p-noise";
import { yamux } from "@chainsafe/libp2p-yamux";
import { generateKeyPair } from "@libp2p/crypto/keys";
import { identify } from "@libp2p/identify";
import { tcp } from "@libp2p/tcp";
import { multiaddr } from "@multiformats/multiaddr";
import { createLibp2p } from "libp2p";
import { keyText } from "../src/identity.js";
import { eventually, startDaemon } from "./daemon.js";

test("a plain gossipsub peer exchanges messages with pubsub pub and sub", { timeout: 120_000 }, async (t) => {
  const node = await startDaemon(keyText(await generateKeyPair("Ed25519")));
  t.after(() => node.stop());
  const host = await createLibp2p({
    transports: [tcp()],
    connectionEncrypters: [noise()],
    streamMuxers: [yamux()],
    services: { identify: identify(), pubsub: gossipsub({ allowPublishToZeroTopicPeers: true }) },
  });
  t.after(() => host.stop());
  const { pubsub } = host.services;

  /** @type {string[]} */
  const heard = [];
  pubsub.addEventListener("message", ({ detail }) => {
    heard.push(`${detail.type === "signed" && detail.from.toString()} ${Buffer.from(detail.data).toString()}`);
  });
  pubsub.subscribe("tx");
  await host.dial(multiaddr(node.address));
  // Neither side keeps a message for a subscription that it has yet to hear of.
  await eventually("the node's message", async () => {
    await node.run(["pubsub", "pub", "tx"], Buffer.from("from go"));
    return heard.length > 0;
  });
  assert.equal(heard[0], `${node.peerId} from go`);

  const repeat = setInterval(() => void pubsub.publish("tx", Buffer.from("from js")), 100);
  const [message] = await node.run(["pubsub", "sub", "tx", "--count", "1"]).finally(() => clearInterval(repeat));
  assert.deepEqual(message, { topic: "tx", from: host.peerId.toString(), payload: Buffer.from("from js").toString("base64") });
});
