// The log of one run of a runner, in the form that `reports/logs.py` reads.
"use strict";
const { openSync, writeSync } = require("fs");
const { stringify } = JSON;

// Returns a new log, unless this runner runs inside another: while one is open, the variable is unset.
exports.start = (runner) => {
  const folder = process.env.KODIK_REPORTS;
  let file;
  try {
    file = folder && openSync(`${folder}/${process.pid}-${process.hrtime.bigint()}.jsonl`, "a");
  } catch {
    // The runner may be confined, and must run all the same.
  }
  if (!file) return null;
  delete process.env.KODIK_REPORTS;
  const log = {
    hasFailed: false,
    hasEnded: false,
    write(...event) {
      if (event[0] === "failed" || event[0] === "unloaded") log.hasFailed = true;
      writeSync(file, `${stringify(event)}\n`);
    },
    end(stoppedEarly) {
      log.write("end", Boolean(stoppedEarly));
      log.hasEnded = true;
      process.env.KODIK_REPORTS = folder;
    },
  };
  log.write("start", runner);
  return log;
};

// Returns a function that joins a test's titles, and numbers the tests of a file that share them.
exports.namer = () => {
  const counts = new Map();
  return (file, titles) => {
    const name = titles.join(" > ");
    const count = (counts.get(file + name) || 0) + 1;
    counts.set(file + name, count);
    return count > 1 ? `${name} #${count}` : name;
  };
};
