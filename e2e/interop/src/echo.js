// An engine beside a daemon: it sends every message back to its sender, on the same lane.
// Usage: node echo.js HOME/control.sock
import { Sidecar } from "./sidecar.js";

const daemon = new Sidecar(process.argv[2] ?? "control.sock");
const inbox = daemon.receiveStream();
const outbox = daemon.broadcastStream();

async function echo() {
  await inbox.send({ credit: 256 });
  for await (const { messages } of inbox.responses) {
    if (messages.length === 0) continue; // The first response only says that the lanes are held.
    await outbox.send({ messages: messages.map(({ from, lane, payload }) => ({ to: [from], lane, payload })) });
    await inbox.send({ credit: messages.length });
  }
  outbox.end();
}

async function report() {
  for await (const { delivered, attempted } of outbox.responses) console.log(`echoed ${delivered} of ${attempted}`);
}

// Closing the sending side, rather than the connection, loses no message.
for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, inbox.end);
try {
  await Promise.all([echo(), report()]);
} catch (error) {
  console.error(String(error));
  process.exitCode = 1;
} finally {
  daemon.close();
}
