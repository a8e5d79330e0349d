// Vitest's adapter. `--reporter` would replace those of the user's configuration, so this reads
// Vitest's own state as it leaves. The sequencer, which orders the files, is the way to that.
"use strict";
const { realpathSync } = require("fs");
const { pathToFileURL } = require("url");
const { namer, start } = require("./log.cjs");

const OUTCOMES = { pass: "passed", fail: "failed", skip: "skipped", todo: "skipped" };

function record(log, file) {
  const name = namer();
  (function visit(task, titles) {
    const { state = task.mode, errors = [] } = task.result || {};
    if (task.tasks) {
      if (state === "fail" && errors.length) log.write("unloaded", file.filepath);
      task.tasks.forEach((each) => visit(each, [...titles, each.name]));
    } else {
      const outcome = task.fails && state === "pass" ? "skipped" : OUTCOMES[state];
      log.write(outcome || "not_run", file.filepath, name(file.filepath, titles));
    }
  })(file, []);
}

module.exports = (program) => {
  const log = start("vitest");
  if (!log) return;
  let vitest;
  const adapt = ({ BaseSequencer }) => {
    const { sort } = BaseSequencer.prototype;
    BaseSequencer.prototype.sort = function (files) {
      vitest = this.ctx;
      return sort.call(this, files);
    };
  };
  // If that cannot be imported, Vitest itself says why.
  import(new URL("dist/node.js", pathToFileURL(realpathSync(program)))).then(adapt).catch(() => {});
  process.on("exit", (code) => {
    if (vitest) vitest.state.getFiles().forEach((file) => record(log, file));
    if (code && vitest?.state.getUnhandledErrors().length) log.write("unloaded", process.cwd());
    log.end(vitest?.config.bail);
  });
};
