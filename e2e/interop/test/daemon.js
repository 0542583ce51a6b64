// Runs a Go node on loopback for the tests.
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import path from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

const exec = promisify(execFile);
const PATIENCE_MILLIS = 60_000;

/**
 * Waits until probe gives something truthy, and returns that.
 * @template T
 * @param {string} what
 * @param {() => T | Promise<T>} probe
 */
export async function eventually(what, probe) {
  for (const deadline = Date.now() + PATIENCE_MILLIS; Date.now() < deadline; await sleep(50)) {
    const result = await probe();
    if (result) return result;
  }
  throw new Error(`timed out waiting for ${what}`);
}

/**
 * Starts a validator of the network "interop", whose set also holds otherKey.
 * @param {string} otherKey
 */
export async function startDaemon(otherKey) {
  const dir = await mkdtemp(path.join(tmpdir(), "foggara-"));
  const [home, keyFile, setFile] = ["home", "key.pem", "set.txt"].map((name) => path.join(dir, name));
  const binary = process.env.FOGGARA_E2E_BINARY || path.join(dir, "foggara");
  if (!process.env.FOGGARA_E2E_BINARY) {
    await exec("go", ["build", "-o", binary, "./cmd/foggara"], { cwd: fileURLToPath(new URL("../../..", import.meta.url)) });
  }

  /**
   * Runs a command, and returns each line of its JSON output.
   * @param {string[]} args
   * @param {Uint8Array} [input]
   */
  async function run(args, input) {
    const running = exec(binary, ["--home", home, "--json", ...args], { maxBuffer: 64 << 20, timeout: PATIENCE_MILLIS });
    running.child.stdin?.end(input);
    const { stdout } = await running;
    return stdout.split("\n").filter(Boolean).map((line) => JSON.parse(line));
  }

  const [{ key }] = await run(["key", "gen", "--out", keyFile]);
  await writeFile(setFile, `${key}\n${otherKey}\n`);
  await run(["init", "--network", "interop", "--validators", setFile, "--listen", "/ip4/127.0.0.1/tcp/0"]);
  await run(["bind", "--key", keyFile]);

  const child = spawn(binary, ["--home", home, "--json", "run", "--log-level", "warn"], { stdio: ["ignore", "pipe", "inherit"] });
  const exited = once(child, "exit");
  process.once("exit", () => child.kill("SIGKILL"));
  for await (const line of createInterface(child.stdout)) {
    const { peerId, addrs } = JSON.parse(line);
    return {
      key: String(key),
      peerId: String(peerId),
      address: String(addrs[0]),
      socket: path.join(home, "control.sock"),
      run,
      async stop() {
        child.kill();
        await exited;
        await rm(dir, { recursive: true });
      },
    };
  }
  throw new Error("the daemon did not start");
}
