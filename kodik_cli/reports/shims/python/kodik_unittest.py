"""unittest's adapter: it listens to the result of a `TextTestRunner`, which Django uses too."""

import os
import re
import sys
from functools import partial

import kodik_log

_OUTCOMES = {
    "addSuccess": "passed",
    "addFailure": "failed",
    "addError": "failed",
    "addUnexpectedSuccess": "failed",
    "addSkip": "skipped",
    "addExpectedFailure": "skipped",
    "addSubTest": "failed",
}


def install(unittest):
    run = unittest.TextTestRunner.run

    def run_with_log(runner, suite):
        log = kodik_log.start("unittest")
        if log is None:
            return run(runner, suite)
        listener, make = _Listener(log, suite), runner._makeResult
        runner._makeResult = lambda: listener.attach(make())
        try:
            result = run(runner, suite)
        finally:
            del runner._makeResult
        log.end(False)
        return result

    unittest.TextTestRunner.run = run_with_log


class _Listener:
    def __init__(self, log, suite):
        self._log, self._tests = log, []
        for test in _tests_of(suite):
            if type(test).__name__ == "_FailedTest":
                log.write("unloaded", _unloaded_file(test))
            elif type(test).__module__ != "unittest.loader":
                self._tests.append((test.id(), _place(test)))
                log.write("not_run", *self._tests[-1][1])

    def attach(self, result):
        for method in _OUTCOMES:
            setattr(result, method, partial(self._hear, method, getattr(result, method)))
        return result

    def _hear(self, method, original, test, *details):
        outcome = _OUTCOMES[method]
        if method == "addSkip":
            self._log.skipped_by(sys.exc_info()[2])
        if type(test).__name__ == "_ErrorHolder":
            # Such as "setUpClass (module.Class)", which stands for all the tests in there.
            prefix = test.id().partition("(")[2].rstrip(")") + "."
            for name, place in self._tests:
                if name.startswith(prefix):
                    self._log.write(outcome, *place)
        elif type(test).__module__ != "unittest.loader" and (method != "addSubTest" or details[1]):
            is_subtest = type(test).__name__ == "_SubTest"
            self._log.write(outcome, *_place(test.test_case if is_subtest else test))
        return original(test, *details)


def _tests_of(suite):
    if hasattr(suite, "id"):
        return [suite]
    return [test for part in getattr(suite, "_tests", ()) for test in _tests_of(part)]


def _place(test):
    name, module = test.id(), type(test).__module__
    if hasattr(test, "_dt_test"):
        file = test._dt_test.filename
    else:
        file = getattr(sys.modules.get(module), "__file__", None)
    if not (file and name.startswith(module + ".")):
        return (os.path.abspath(file) if file and module == "doctest" else ""), name
    return os.path.abspath(file), name[len(module) + 1 :].replace(".", "::", 1)


def _unloaded_file(test):
    stem = os.sep + test._testMethodName.replace(".", os.sep)
    files = re.findall(r'File "(.*?)"', str(test._exception))
    own = (file for file in files if file.endswith((stem + ".py", stem + os.sep + "__init__.py")))
    return os.path.abspath(next(own, stem[1:]))
