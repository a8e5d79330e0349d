// Mocha's adapter. Mocha takes only one reporter, so this listens to its runner.
"use strict";
const { namer, start } = require("./log.cjs");

const logs = new WeakMap();
let isInstalled = false;

function logOf(mocha) {
  if (logs.has(mocha)) return logs.get(mocha);
  const log = start("mocha");
  logs.set(mocha, log);
  if (!log) return null;
  let loading = null;
  mocha.suite.on("pre-require", (_, file) => (loading = file));
  mocha.suite.on("post-require", () => (loading = null));
  process.on("exit", (code) => {
    if (log.hasEnded || !code) return;
    if (loading) log.write("unloaded", loading);
    log.end(true);
  });
  return log;
}

function listen(runner, log) {
  const [name, names, waiting] = [namer(), new Map(), new Set()];
  const write = (outcome, test) => {
    // A retry is a copy of its test.
    const first = (test.retriedTest && test.retriedTest()) || test;
    if (!names.has(first)) names.set(first, name(test.file, test.titlePath()));
    log.write(outcome, test.file || "", names.get(first));
    waiting[outcome === "not_run" ? "add" : "delete"](first);
  };
  runner.on("start", () =>
    runner.suite.eachTest((test) => {
      if (runner._grep.test(test.fullTitle()) !== Boolean(runner._invert)) write("not_run", test);
    }),
  );
  runner.on("pass", (test) => write("passed", test));
  runner.on("pending", (test) => test.type === "test" && write("skipped", test));
  runner.on("fail", (test) => {
    if (test.type === "test") return write("failed", test);
    // A hook that fails takes with it the tests that still wait for it.
    const lost = [];
    if (test.parent && test.parent.eachTest) test.parent.eachTest((each) => waiting.has(each) && lost.push(each));
    lost.forEach((each) => write("failed", each));
    if (!lost.length) log.write("unloaded", test.file || process.cwd());
  });
  runner.on("end", () => log.end(false));
}

// Returns what a `require` of this request is to give.
module.exports = (request, Mocha) => {
  if (isInstalled || !/mocha(\.c?js)?$/.test(request) || !Mocha?.prototype?.loadFiles) return Mocha;
  isInstalled = true;
  for (const method of ["loadFiles", "loadFilesAsync", "run"]) {
    const original = Mocha.prototype[method];
    Mocha.prototype[method] = function () {
      const log = logOf(this);
      const result = original.apply(this, arguments);
      if (log && method === "run") listen(result, log);
      return result;
    };
  }
  return Mocha;
};
