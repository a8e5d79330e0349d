// Every Node process of a check starts with this. It picks the adapters that may be needed.
"use strict";
const Module = require("module");
const path = require("path");

const folder = process.env.KODIK_REPORTS;
if (folder && path.resolve(folder) === path.dirname(__dirname) && require("worker_threads").isMainThread) {
  // The launcher has left the path, and npm's scripts need it again.
  const launchers = path.join(folder, "bin");
  if (process.env.PATH && !process.env.PATH.split(":").includes(launchers)) {
    process.env.PATH = `${launchers}:${process.env.PATH}`;
  }
  const program = process.argv[1] || "";
  if (/\/vitest(\.mjs)?$/.test(program)) require("./vitest.cjs")(program);
  require("./node-test.cjs")(program);
  // Other programs keep their stack traces as they are.
  if (!process.env.NODE_TEST_CONTEXT && /jest|mocha|node_modules|test[^/]*$/.test(program)) {
    const [load, jest, mocha] = [Module._load, require("./jest.cjs"), require("./mocha.cjs")];
    Module._load = function (request) {
      return mocha(request, jest(request, load.apply(this, arguments)));
    };
  }
}
