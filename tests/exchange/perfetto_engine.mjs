// Runs the trace processor of Perfetto's web interface under Node.js, for perfetto_tool.py.
//
//   node perfetto_engine.mjs FOLDER < requests > replies
//
// FOLDER has engine_bundle.js, a web worker that takes a message port. On that port it reads
// requests and writes replies, each a protobuf TraceProcessorRpcStream.

import { readFileSync } from "node:fs";
import { join } from "node:path";
import { setFlagsFromString } from "node:v8";

// The traces are small, so checking and optimising 11 MB of code would take most of the time.
setFlagsFromString("--wasm-lazy-compilation");
setFlagsFromString("--wasm-lazy-validation");
setFlagsFromString("--no-wasm-dynamic-tiering");
setFlagsFromString("--no-wasm-tier-up");

// Node.js would quote the line that threw, and that is all of the bundle.
process.on("uncaughtException", (error) => {
  console.error(error.stack ?? error);
  process.exit(1);
});

const read = (name) => readFileSync(join(process.argv[2], name));
const worker = { location: { href: "file:///" } };
const workerGlobals = {
  self: worker,
  WorkerGlobalScope: class {},
  process: undefined,
  console: new console.Console(process.stderr),
  XMLHttpRequest: class {
    open(_method, name) {
      this.response = read(name);
    }
    send() {}
  },
};
const bundle = read("engine_bundle.js").toString();
new Function(...Object.keys(workerGlobals), bundle)(...Object.values(workerGlobals));

// The worker finishes starting in a promise.
setImmediate(() => {
  const port = { postMessage: (reply) => process.stdout.write(reply) };
  worker.onmessage({ data: port });
  port.onmessage({ data: readFileSync(0) });
});
