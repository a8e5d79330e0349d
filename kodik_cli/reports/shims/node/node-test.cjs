// The adapter of Node's own runner. It listens in the process of each test file, since one more
// `--test-reporter` would clash with the user's.
"use strict";
const { Readable, Stream } = require("stream");
const { namer, start } = require("./log.cjs");

module.exports = (program) => {
  const flags = process.execArgv.join(" ");
  const isChild = Boolean(process.env.NODE_TEST_CONTEXT);
  if (!isChild && /--test( |$)/.test(flags) && !/isolation[= ]none/.test(flags)) return;
  const [name, titles] = [namer(), []];
  let [log, hasTests, hasPlan, isIdle] = [null, false, false, false];

  function begin() {
    log = start("node");
    if (log) process.once("beforeExit", () => (isIdle = true)).on("exit", finish);
  }

  function hear(type, test) {
    if (!hasTests && !isChild) begin();
    hasTests = true;
    if (!log) return;
    const file = isChild ? program : (test.file || program).replace(/^file:\/\/.*/, decodeURL);
    if (type === "test:start") titles.splice(test.nesting, Infinity, test.name);
    if (type === "test:plan" && test.nesting === 0) hasPlan = true;
    if (type !== "test:pass" && type !== "test:fail") return;
    const details = test.details || {};
    if (details.type !== "suite") {
      const isSkipped = [test.skip, test.todo, test.expectFailure].some((mark) => mark || mark === "");
      const outcome = isSkipped ? "skipped" : type === "test:pass" ? "passed" : "failed";
      log.write(outcome, file, name(file, [...titles.slice(0, test.nesting), test.name]));
    } else if (details.error && details.error.failureType === "testCodeFailure") {
      log.write("unloaded", file);
    }
  }

  function finish(code) {
    // Node counts a file that defines no tests as one, which may end itself.
    const isOwnExit = /process\.exit .*\n(.*)/.exec(new Error().stack)?.[1].includes(program);
    const hasEnded = isIdle || hasPlan || (isOwnExit && !hasTests);
    if (hasEnded && !hasTests) log.write(code ? "failed" : "passed", program, "(file)");
    else if (code && !log.hasFailed) log.write("unloaded", program);
    if (hasEnded || code) log.end(false);
  }

  function emit(type, test) {
    if (/^test:/.test(String(type)) && test) hear(type, test);
    return Stream.prototype.emit.apply(this, arguments);
  }

  // Node exports no class for the stream of a run's events.
  Object.defineProperty(Readable.prototype, "emit", {
    configurable: true,
    get() {
      return this.constructor?.name === "TestsStream" ? emit : Stream.prototype.emit;
    },
    set(value) {
      Object.defineProperty(this, "emit", { value, configurable: true, enumerable: true, writable: true });
    },
  });
  if (isChild) begin();
};

const decodeURL = (url) => require("url").fileURLToPath(url);
