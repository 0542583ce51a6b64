// A peering: the control stream and its four lane streams. This client only accepts, so its hellos never cross.
import { LaneWriter, MAX_FRAME, MAX_MESSAGE, readLane } from "./flow.js";
import { asError, check, schema, Wire } from "./wire.js";

/** @import { Connection, Stream } from "@libp2p/interface" */
/** @import { Codec } from "./wire.js" */
/** @typedef {"urgent" | "bulk"} Lane */
/**
 * @typedef {{ network: string, versions: number[], card: Uint8Array, instance: string, peering: string,
 *   maxMessageBytes: number, heartbeatMillis: number, refusal: { reason: string } | null }} HelloFields
 */

export const PEERING = "/foggara/peering/1";
export const LANE = "/foggara/lane/1";

/** @type {Lane[]} */
const LANES = ["urgent", "bulk"];
const HEARTBEAT_MILLIS = 2000;
const TIMEOUT_MILLIS = 7000;

const broadcast = schema("protocols/broadcast");
/** @type {Codec<HelloFields>} */
export const Hello = broadcast("Hello");
/** @type {Codec<{ seq: string, echo: string, echoDelayMicros: string, probe: boolean }>} */
const Heartbeat = broadcast("Heartbeat");
/** @type {Codec<{ peering: string, lane: number }>} */
const LaneHello = broadcast("LaneHello");

export class Peering {
  #connection;
  #control;
  #theirs;
  #deliver;
  #ending = new AbortController();
  /** @type {Map<Lane, LaneWriter>} */
  #writers = new Map();
  /** @type {Set<Lane>} */
  #reading = new Set();

  /**
   * @param {Connection} connection
   * @param {Wire} control the stream that brought the opener's hello
   * @param {HelloFields} theirs that hello
   * @param {(lane: Lane, payload: Buffer) => void} deliver
   */
  constructor(connection, control, theirs, deliver) {
    check(theirs.versions.includes(1) && theirs.maxMessageBytes >= MAX_MESSAGE, "no common version");
    this.#connection = connection;
    this.#control = control;
    this.#theirs = theirs;
    this.#deliver = deliver;
    this.#own(control.stream);
  }

  /** Aborts, with the reason, when the peering ends. */
  get ended() {
    return this.#ending.signal;
  }

  /**
   * Resets every stream.
   * @param {unknown} reason
   */
  end = (reason) => this.#ending.abort(asError(reason));

  /**
   * Answers the hello, and opens this side's lanes.
   * @param {{ network: string, card: Uint8Array, instance: string }} self
   */
  async accept(self) {
    const { peering } = this.#theirs;
    const limits = { versions: [1], maxMessageBytes: MAX_MESSAGE, heartbeatMillis: HEARTBEAT_MILLIS };
    await this.#control.write(Hello.encode({ ...self, ...limits, peering }));
    this.#keepAlive().catch(this.end);
    for (const [number, lane] of LANES.entries()) {
      const wire = new Wire(this.#own(await this.#connection.newStream(LANE)), MAX_FRAME);
      await wire.write(LaneHello.encode({ peering, lane: number }));
      const writer = new LaneWriter(wire, this.ended);
      writer.run().catch(this.end);
      this.#writers.set(lane, writer);
    }
  }

  /**
   * Takes a lane that the other side opened.
   * @param {Stream} stream
   */
  async acceptLane(stream) {
    const wire = new Wire(stream, MAX_FRAME);
    const hello = LaneHello.decode(await wire.read());
    const lane = LANES.at(hello.lane);
    check(hello.peering === this.#theirs.peering && lane && !this.#reading.has(lane), "an unexpected lane");
    this.#reading.add(lane);
    this.#own(stream);
    readLane(wire, (payload) => this.#deliver(lane, payload)).catch(this.end);
  }

  /**
   * @param {Lane} lane
   * @param {Uint8Array} payload
   */
  async send(lane, payload) {
    const writer = this.#writers.get(lane);
    check(writer, "the lane is not open");
    await writer.send(payload);
  }

  /**
   * Ties a stream's life to the peering's.
   * @param {Stream} stream
   */
  #own(stream) {
    const reset = () => stream.abort(this.ended.reason);
    if (this.ended.aborted) reset();
    else this.ended.addEventListener("abort", reset);
    return stream;
  }

  async #keepAlive() {
    let [seq, heard, heardAt, echoed] = [0, 0, performance.now(), 0];
    const beat = () => {
      const echoDelayMicros = `${Math.round((performance.now() - heardAt) * 1000)}`;
      this.#control.write(Heartbeat.encode({ seq: `${++seq}`, echo: `${heard}`, echoDelayMicros })).catch(this.end);
    };
    const wish = this.#theirs.heartbeatMillis || HEARTBEAT_MILLIS;
    const ticker = setInterval(beat, Math.max(50, Math.min(wish, HEARTBEAT_MILLIS)));
    const watchdog = setTimeout(this.end, TIMEOUT_MILLIS, "heartbeats go unanswered");
    try {
      for (;;) {
        const heartbeat = Heartbeat.decode(await this.#control.read());
        [heard, heardAt] = [Number(heartbeat.seq), performance.now()];
        if (Number(heartbeat.echo) > echoed) {
          echoed = Number(heartbeat.echo);
          watchdog.refresh();
        }
        if (heartbeat.probe) beat();
      }
    } finally {
      clearInterval(ticker);
      clearTimeout(watchdog);
    }
  }
}
