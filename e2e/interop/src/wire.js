// Protobuf messages, read from the published .proto files, and the streams that carry them.
import { createHash, randomBytes } from "node:crypto";
import { fileURLToPath } from "node:url";
import { lpStream } from "it-length-prefixed-stream";
import protobuf from "protobufjs";

/** @import { Stream } from "@libp2p/interface" */

/**
 * In a decoded message, 64-bit numbers are decimal strings and absent fields have their zero value.
 * @template T
 * @typedef {{ encode(message: Partial<T>): Uint8Array, decode(bytes: Uint8Array): T }} Codec
 */

/**
 * Loads the schema of the Go package in dir, and returns a way to get the codecs of its messages.
 * @param {string} dir
 * @returns {<T>(message: string) => Codec<T>}
 */
export function schema(dir) {
  const name = dir.split("/").at(-1);
  const root = protobuf.loadSync(fileURLToPath(new URL(`../../../${dir}/internal/pb/${name}.proto`, import.meta.url)));
  return /** @template T */ (message) => {
    const type = root.lookupType(`foggara.${name}.v1.${message}`);
    return /** @type {Codec<T>} */ ({
      encode: (fields) => type.encode(type.fromObject(fields)).finish(),
      decode: (bytes) => type.toObject(type.decode(bytes), { longs: String, defaults: true }),
    });
  };
}

/** Wire is a stream of byte strings, each behind its length as a uvarint. */
export class Wire {
  #framed;

  /**
   * @param {Stream} stream
   * @param {number} limit the longest message to accept
   */
  constructor(stream, limit) {
    this.stream = stream;
    this.#framed = lpStream(stream, { maxDataLength: limit });
  }

  /** @returns {Promise<Uint8Array>} */
  async read() {
    return (await this.#framed.read()).subarray();
  }

  /** @param {Uint8Array} bytes */
  async write(bytes) {
    await this.#framed.write(bytes);
  }

  async close() {
    await this.#framed.unwrap().close();
  }
}

/**
 * @param {unknown} condition
 * @param {string} problem
 * @returns {asserts condition}
 */
export function check(condition, problem) {
  if (!condition) throw new Error(problem);
}

/** @param {unknown} thrown */
export const asError = (thrown) => (thrown instanceof Error ? thrown : new Error(String(thrown)));

/** @param {Uint8Array} bytes */
export const sha256 = (bytes) => createHash("sha256").update(bytes).digest();

/** Draws a 64-bit number that is not zero. */
export const random64 = () => String(randomBytes(8).readBigUInt64BE() | 1n);
