// Both ends of a flow stream as lanes use it: the position counts items, and the digest stays zero.
import { randomBytes } from "node:crypto";
import { EventEmitter, once } from "node:events";
import * as varint from "uint8-varint";
import { check, schema } from "./wire.js";

/** @import { Codec, Wire } from "./wire.js" */

export const MAX_FRAME = 65_043;
export const MAX_MESSAGE = 16 << 20;
const MAX_DATA = 65_000;
const WINDOW = 256 << 10;
const [NOTE, ASK, ADVANCE, DIGEST] = [0x01, 0x02, 0x04, 0x08];

/**
 * @type {Codec<{ epoch: Uint8Array, revision: string, seq: string, receivedBytes: string, credit: string,
 *   delayMicros?: string }>}
 */
const Signal = schema("protocols/flow")("Signal");

/** @param {Uint8Array} frame */
function parseFrame(frame) {
  check(frame.length > 0, "a frame has no flags");
  const flags = frame[0];
  const advance = flags & ADVANCE ? varint.decode(frame, 1) : 0;
  const start = 1 + (flags & ADVANCE ? varint.encodingLength(advance) : 0) + (flags & DIGEST ? 32 : 0);
  return { flags, advance, data: frame.subarray(start) };
}

/**
 * Reads a lane until it fails. It hands each item over at once, so its credit follows what has arrived.
 * @param {Wire} wire
 * @param {(item: Buffer) => void} deliver
 * @returns {Promise<never>}
 */
export async function readLane(wire, deliver) {
  const epoch = randomBytes(16);
  let [revision, seq, received, credit, missing] = [0, 0, 0, 0, 0];
  /** @type {Uint8Array[] | undefined} the parts of the item that is arriving */
  let parts;

  const signal = (/** @type {boolean} */ asked) => {
    credit = Math.max(credit, received + missing + WINDOW);
    const state = { revision: `${++revision}`, seq: `${seq}`, receivedBytes: `${received}`, credit: `${credit}` };
    return wire.write(Signal.encode({ epoch, ...state, delayMicros: asked ? "0" : undefined }));
  };

  await signal(false);
  for (;;) {
    const { flags, advance, data } = parseFrame(await wire.read());
    if (flags & NOTE) continue;
    received += data.length;
    seq += advance;
    check(received <= credit, "the writer went past its credit");
    for (let at = 0; at < data.length; ) {
      if (!parts) {
        missing = varint.decode(data, at);
        check(missing <= MAX_MESSAGE, "a message is too large");
        at += varint.encodingLength(missing);
        parts = [];
      }
      const part = data.subarray(at, at + missing);
      parts.push(part);
      at += part.length;
      missing -= part.length;
      if (missing === 0) {
        deliver(Buffer.concat(parts));
        parts = undefined;
      }
    }
    await signal((flags & ASK) !== 0);
  }
}

/** LaneWriter writes a lane within the reader's credit. It does not pace, and so asks for no receipts. */
export class LaneWriter {
  #wire;
  #ended;
  #signals = new EventEmitter();
  #credit = 0;
  #sent = 0;
  #previous = Promise.resolve();

  /**
   * @param {Wire} wire
   * @param {AbortSignal} ended fails the sends that wait for credit
   */
  constructor(wire, ended) {
    this.#wire = wire;
    this.#ended = ended;
  }

  /**
   * Reads signals until the stream fails.
   * @returns {Promise<never>}
   */
  async run() {
    const opening = Signal.decode(await this.#wire.read());
    check(opening.seq === "0" && opening.receivedBytes === "0", "a lane must start at 0");
    for (let signal = opening; ; signal = Signal.decode(await this.#wire.read())) {
      check(Buffer.compare(signal.epoch, opening.epoch) === 0, "a signal has another epoch");
      check(Number(signal.receivedBytes) <= this.#sent, "a signal counts bytes that were not sent");
      this.#credit = Math.max(this.#credit, Number(signal.credit));
      this.#signals.emit("signal");
    }
  }

  /**
   * Writes one item, after those of earlier calls.
   * @param {Uint8Array} item
   */
  send(item) {
    check(item.length <= MAX_MESSAGE, "the message is too large");
    this.#previous = this.#previous.then(() => this.#write(item));
    return this.#previous;
  }

  /** @param {Uint8Array} item */
  async #write(item) {
    const length = varint.encode(item.length);
    let rest = Buffer.concat([length, item]);
    // The first frame must hold the whole length.
    for (let least = length.length; rest.length > 0; least = 1) {
      while (this.#credit - this.#sent < least) await once(this.#signals, "signal", { signal: this.#ended });
      const data = rest.subarray(0, Math.min(MAX_DATA, this.#credit - this.#sent));
      rest = rest.subarray(data.length);
      this.#sent += data.length;
      await this.#wire.write(Buffer.concat([rest.length === 0 ? Uint8Array.of(ADVANCE, 1) : Uint8Array.of(0), data]));
    }
  }
}
