// A client of the control API's streaming calls (docs/api.md), with nothing but Node's own modules.
import { once } from "node:events";
import http2 from "node:http2";
import net from "node:net";

/** @typedef {"LANE_URGENT" | "LANE_BULK"} Lane */
/** @typedef {{ payload: string, lane?: Lane, to?: string[] }} Outgoing the payload is base64 */
/** @typedef {{ payload: string, lane: Lane, from: string, fromName: string, peering: string }} Incoming */
/** @typedef {{ attempted: number, delivered: number, failed: number, skipped: number }} Counts */

/**
 * @template Request, Response
 * @typedef {object} Call
 * @property {(request: Request) => Promise<void>} send waits while the daemon pushes back
 * @property {() => void} end closes the sending side
 * @property {AsyncGenerator<Response, void>} responses throws the call's error, if it has one
 */

const HEADER = 5; // a flag byte, then a 32-bit big-endian length
const LAST = 2;

export class Sidecar {
  #session;

  /** @param {string} socket the path of the daemon's control.sock */
  constructor(socket) {
    this.#session = http2.connect("http://foggara", { createConnection: () => net.connect(socket) });
    this.#session.on("error", () => {}); // Each open call fails with it too.
  }

  /** @returns {Call<{ messages: Outgoing[] }, Counts>} */
  broadcastStream() {
    return this.#open("MessagesService/BroadcastStream");
  }

  /** @returns {Call<{ lanes?: Lane[], credit: number }, { messages: Incoming[] }>} */
  receiveStream() {
    return this.#open("MessagesService/ReceiveStream");
  }

  /** Cancels the calls that are still open. */
  close() {
    this.#session.destroy();
  }

  /**
   * @template Request, Response
   * @param {string} call
   * @returns {Call<Request, Response>}
   */
  #open(call) {
    const headers = { ":method": "POST", ":path": `/foggara.v1.${call}`, "content-type": "application/connect+json" };
    const stream = this.#session.request(headers);
    stream.on("error", () => {}); // Reading the responses throws it.
    return {
      async send(request) {
        const body = Buffer.from(JSON.stringify(request));
        const header = Buffer.alloc(HEADER);
        header.writeUInt32BE(body.length, 1);
        if (!stream.write(Buffer.concat([header, body]))) await once(stream, "drain");
      },
      end: () => void stream.end(),
      responses: responses(stream),
    };
  }
}

/**
 * @template Response
 * @param {AsyncIterable<Buffer>} stream
 * @returns {AsyncGenerator<Response, void>}
 */
async function* responses(stream) {
  /** @type {Buffer[]} */
  let chunks = [];
  let [have, need] = [0, HEADER];
  for await (const chunk of stream) {
    chunks.push(chunk);
    have += chunk.length;
    while (have >= need) {
      const data = chunks.length === 1 ? chunks[0] : Buffer.concat(chunks);
      chunks = [data];
      need = HEADER + data.readUInt32BE(1);
      if (have < need) break;
      const message = JSON.parse(data.toString("utf8", HEADER, need));
      if (data[0] === LAST) {
        if (message.error) throw new Error(`${message.error.code}: ${message.error.message}`);
        return;
      }
      [chunks, have, need] = [[data.subarray(need)], have - need, HEADER];
      yield message;
    }
  }
  throw new Error("the daemon went away");
}
