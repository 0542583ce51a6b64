import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { test } from "node:test";
import { generateKeyPair } from "@libp2p/crypto/keys";
import { peerIdFromPrivateKey, peerIdFromString } from "@libp2p/peer-id";
import { keyText, makeCard, openBinding, signedBytes, Validators } from "../src/identity.js";

test("the test vector in docs/protocol.md", async () => {
  const page = await readFile(new URL("../../../docs/protocol.md", import.meta.url), "utf8");
  const [, fields, , signature] = page.slice(page.indexOf("### Test vector")).split("```");
  const signed = Buffer.from(fields.replace(/\s/g, ""), "hex");
  const binding = {
    network: "demo",
    key: "ed25519:be9dce0c67b8dc1029444f2113e4297a0d9aa4c082f3253ceedb4a048f545b31",
    peer: Buffer.from(peerIdFromString("12D3KooWQmxXNNT3YGaH4XDpUuD8cJCrTfJza6y331FGpXM7Th4X").toMultihash().bytes),
    serial: 1767225600000000n,
    expiry: BigInt(Date.parse("2027-01-01T00:00:00Z")),
  };
  assert.deepEqual(signedBytes(binding), signed);

  const binary = Buffer.concat([signed, Buffer.from(`0040${signature.trim()}`, "hex")]);
  assert.deepEqual(await openBinding(binary), binding);
  binary[signed.length - 1] ^= 1;
  await assert.rejects(openBinding(binary), /did not sign/);
});

test("a card counts only for its own peer, network and set", async () => {
  const [node, other, validator] = await Promise.all([1, 2, 3].map(() => generateKeyPair("Ed25519")));
  const [peer, key] = [peerIdFromPrivateKey(node), keyText(validator)];
  const card = await makeCard("demo", node, validator);

  assert.equal(await new Validators("demo", [key]).verify(card, peer), key);
  await assert.rejects(new Validators("demo", [key]).verify(card, peerIdFromPrivateKey(other)), /another peer/);
  await assert.rejects(new Validators("main", [key]).verify(card, peer), /another network/);
  await assert.rejects(new Validators("demo", []).verify(card, peer), /not in the validator set/);
});
