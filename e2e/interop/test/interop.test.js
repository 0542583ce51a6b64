// The tests run in order, against one Go node and one js-libp2p validator.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { after, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { generateKeyPair } from "@libp2p/crypto/keys";
import { join } from "../src/client.js";
import { openAnnouncement } from "../src/heads.js";
import { keyText } from "../src/identity.js";
import { Sidecar } from "../src/sidecar.js";
import { sha256 } from "../src/wire.js";
import { eventually, startDaemon } from "./daemon.js";

/** @import { Message } from "../src/client.js" */
/** @import { Lane } from "../src/peering.js" */

const validatorKey = await generateKeyPair("Ed25519");
const ownKey = keyText(validatorKey);
const node = await startDaemon(ownKey);
const client = await join(node.address, validatorKey);
after(async () => {
  await client.close();
  await node.stop();
});

/** @type {Message[]} */
const inbox = [];
/** @type {string[]} */
const downs = [];
client.on("message", (message) => inbox.push(message));
client.on("down", (_, reason) => downs.push(reason.message));

/** @type {Lane[]} */
const LANES = ["urgent", "bulk"];
const options = { timeout: 120_000 };

// Empty, small, one byte over a frame, and over the credit and the urgent lane's window.
const SIZES = [0, 5, 64_998, 3 << 20, 1];
const samples = () => SIZES.map((size) => randomBytes(size));

/**
 * Stands for a message in a comparison, so that a failure does not print megabytes.
 * @param {{ from: string, lane: string, payload: Buffer }} message
 */
const summary = ({ from, lane, payload }) => `${from} ${lane} ${payload.length} ${sha256(payload).toString("hex")}`;

/**
 * Asserts that the next messages that the client gets are these, from the node.
 * @param {Lane} lane
 * @param {Buffer[]} payloads
 */
async function expectAtClient(lane, payloads) {
  await eventually(`${payloads.length} messages`, () => inbox.length >= payloads.length || downs.length > 0);
  assert.deepEqual(downs, []);
  assert.deepEqual(inbox.splice(0).map(summary), payloads.map((payload) => summary({ from: node.key, lane, payload })));
}

/**
 * Sends from the client, and asserts that the node's command line receives the same.
 * @param {Lane} lane
 * @param {Buffer[]} payloads
 */
async function sendToNode(lane, payloads) {
  const [received] = await Promise.all([
    node.run(["receive", "--count", `${payloads.length}`]),
    ...payloads.map((payload) => client.send(node.key, lane, payload)),
  ]);
  assert.deepEqual(
    received.map((message) => summary({ ...message, payload: Buffer.from(message.payload, "base64") })),
    payloads.map((payload) => summary({ from: ownKey, lane, payload })),
  );
  return received;
}

test("joins by multiaddr, and binds as a validator", options, async () => {
  assert.equal(client.network, "interop");
  await node.run(["validators", "wait"]);
  await eventually("the peering", () => client.reachable().includes(node.key));

  const [{ validators }] = await node.run(["validators"]);
  const { key, peerId, state } = validators[1];
  assert.deepEqual({ key, peerId, state }, { key: ownKey, peerId: client.host.peerId.toString(), state: "reachable" });
});

test("hears and verifies a head over gossipsub", options, async () => {
  const latest = client.followHeads("dag");
  /** @type {Uint8Array[]} */
  const raw = [];
  client.host.services.pubsub.addEventListener("message", ({ detail }) => raw.push(detail.data));

  // Gossipsub drops what is announced before it knows of the subscription.
  const head = randomBytes(32).toString("hex");
  await eventually("a head", async () => {
    await node.run(["heads", "announce", "dag", randomBytes(32).toString("hex")]);
    return raw.length > 0;
  });
  const [{ timestamp }] = await node.run(["heads", "announce", "dag", head]);
  await eventually("the last head", () => latest.get(node.peerId)?.timestamp === BigInt(timestamp));
  assert.deepEqual(latest.get(node.peerId)?.heads.map((bytes) => Buffer.from(bytes).toString("hex")), [head]);

  const forged = Buffer.from(raw[0]);
  forged[forged.length - 67] ^= 1; // the head's last byte, before the signature field
  await assert.rejects(openAnnouncement(forged, "interop", "dag"), /did not sign/);
  const padded = Buffer.concat([raw[0], Uint8Array.of(0x18, 1)]); // an unknown field
  await assert.rejects(openAnnouncement(padded, "interop", "dag"), /canonical/);
  await assert.rejects(openAnnouncement(raw[0], "interop", "other"), /another network or topic/);
});

for (const lane of LANES) {
  test(`sends on the ${lane} lane`, options, async () => {
    await sendToNode(lane, samples());
  });

  test(`receives on the ${lane} lane`, options, async () => {
    const payloads = samples();
    for (const payload of payloads) await node.run(["send", ownKey, "--lane", lane], payload);
    await expectAtClient(lane, payloads);

    // These share frames.
    const lines = Array.from({ length: 2000 }, (_, i) => `line ${i}`);
    await node.run(["broadcast", "--lines", "--lane", lane], Buffer.from(lines.join("\n")));
    await expectAtClient(lane, lines.map((line) => Buffer.from(line)));
  });
}

test("exchanges the largest message, which is over the node's credit", options, async () => {
  const payload = randomBytes(16 << 20);
  await sendToNode("bulk", [payload]);
  await node.run(["send", ownKey, "--lane", "bulk"], payload);
  await expectAtClient("bulk", [payload]);
});

test("the sidecar client streams both ways, and reports a call's error", options, async (t) => {
  const daemon = new Sidecar(node.socket);
  t.after(() => daemon.close());
  const payloads = samples();

  const sending = daemon.broadcastStream();
  await sending.send({ messages: payloads.map((payload) => ({ payload: payload.toString("base64"), to: [ownKey] })) });
  assert.equal((await sending.responses.next()).value?.delivered, payloads.length);
  await expectAtClient("urgent", payloads);

  const receiving = daemon.receiveStream();
  await receiving.send({ lanes: ["LANE_BULK"], credit: payloads.length });
  assert.deepEqual((await receiving.responses.next()).value, { messages: [] });

  const second = daemon.receiveStream();
  await second.send({ credit: 1 });
  await assert.rejects(second.responses.next(), /failed_precondition/);

  await Promise.all(payloads.map((payload) => client.send(node.key, "bulk", payload)));
  const received = [];
  for await (const { messages } of receiving.responses) {
    received.push(...messages.map((message) => summary({ ...message, payload: Buffer.from(message.payload, "base64") })));
    if (received.length === payloads.length) receiving.end();
  }
  assert.deepEqual(received, payloads.map((payload) => summary({ from: ownKey, lane: "LANE_BULK", payload })));
});

test("the echo example answers on both lanes, and stops on a signal", options, async (t) => {
  const script = fileURLToPath(new URL("../src/echo.js", import.meta.url));
  const echo = spawn(process.execPath, [script, node.socket], { stdio: ["ignore", "ignore", "inherit"] });
  const exited = once(echo, "exit");
  t.after(() => echo.kill("SIGKILL"));

  for (const lane of LANES) {
    // More than the example's credit, so that it has to renew it.
    const payloads = Array.from({ length: 300 }, (_, i) => Buffer.from(`${lane} ${i}`));
    await Promise.all(payloads.map((payload) => client.send(node.key, lane, payload)));
    await expectAtClient(lane, payloads);
  }
  echo.kill("SIGTERM");
  assert.deepEqual(await exited, [0, null]);
});

test("heartbeats keep an idle peering past the node's timeout", options, async () => {
  await sleep(8000);
  const [{ peering }] = await sendToNode("urgent", [Buffer.from("still here")]);
  assert.equal(peering, 1);
  assert.deepEqual(downs, []);
});
