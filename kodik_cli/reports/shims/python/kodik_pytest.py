"""pytest's adapter: a plugin. With pytest-xdist, the first process hears of every test.

PYTEST_DONT_REWRITE
"""

import os

import kodik_log
from pluggy import HookimplMarker

hook = HookimplMarker("pytest")


def install(config_module):
    # `PYTEST_PLUGINS` would break each pytest that is started with another `PYTHONPATH`.
    config_module.default_plugins += (__name__,)


@hook(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config):
    log = kodik_log.start("pytest")
    if log:
        plugin = Plugin(log, str(getattr(early_config, "rootpath", None) or early_config.rootdir))
        early_config.pluginmanager.register(plugin, "kodik-report")
        early_config.add_cleanup(lambda: log.end(plugin.ran_nothing))
    error = (yield).excinfo
    if log and error and error[0].__name__ == "ConftestImportFailure":
        log.write("unloaded", str(error[1].path))


class Plugin:
    def __init__(self, log, root):
        self._log, self._root = log, root + os.sep
        self.ran_nothing = True

    def _write(self, outcome, node):
        file, _, name = node.partition("::")
        self._log.write(outcome, self._root + file, name)

    def pytest_collectreport(self, report):
        if report.failed:
            self._log.write("unloaded", self._root + report.nodeid.partition("::")[0])
        elif report.skipped:
            self._write("skipped", report.nodeid)

    def pytest_collection_finish(self, session):
        if not session.config.option.collectonly:
            for item in session.items:
                self._write("not_run", item.nodeid)

    @hook(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids):
        for node in ids:
            self._write("not_run", node)

    @hook(tryfirst=True)
    def pytest_runtest_makereport(self, call):
        if call.excinfo and call.excinfo.typename in ("Skipped", "SkipTest", "XFailed"):
            self._log.skipped_by(call.excinfo.tb)

    def pytest_runtest_logreport(self, report):
        self.ran_nothing = False
        is_subtest = hasattr(report, "context")
        is_result = report.skipped or (report.passed and report.when == "call")
        if report.failed or (is_result and not is_subtest):
            self._write(report.outcome, report.nodeid)
