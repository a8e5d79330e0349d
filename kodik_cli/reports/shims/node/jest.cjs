// Jest's adapter. `--reporters` would replace those of the user's configuration.
"use strict";
const { namer, start } = require("./log.cjs");

const OUTCOMES = { passed: "passed", failed: "failed" };
let log = null;

function record({ testFilePath: file, testResults, testExecError }) {
  if (testExecError) log.write("unloaded", file);
  const name = namer();
  for (const test of testResults) {
    const outcome = test.failing && test.status === "passed" ? "skipped" : OUTCOMES[test.status];
    log.write(outcome || "skipped", file, name(file, [...test.ancestorTitles, test.title]));
  }
}

async function logged(run) {
  const own = start("jest");
  if (!own) return run();
  log = own;
  // `--bail` leaves at once.
  process.on("exit", (code) => code && !own.hasEnded && own.end(true));
  const result = await run();
  own.end(false);
  log = null;
  return result;
}

const replaced = (exports, name, value) => Object.create(exports, { [name]: { value } });

// Returns what a `require` of this request is to give.
module.exports = (request, exports) => {
  if (request === "@jest/core") {
    return replaced(exports, "runCLI", (...words) => logged(() => exports.runCLI(...words)));
  }
  if (request !== "@jest/test-result") return exports;
  return replaced(exports, "addResult", (results, result) => {
    if (log) record(result);
    return exports.addResult(results, result);
  });
};
