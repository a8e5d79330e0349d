"""What a warm query adds to a command's start-up, and the memory that a first build takes.

python -m tests.benchmarks.code_search DJANGO_SOURCE [LARGE_TREE]

With KODIK_EMBEDDING_MODEL set, the searches use vectors, and the start-up includes that model's.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.benchmarks.measure import interleaved
from tests.support.cli import KODIK

MAX_ADDED_MS = 150
MAX_MEGABYTES = 300
QUERIES = (
    "how are model fields validated before saving",
    "where is the CSRF token checked",
    "password hash upgrade",
)


def query_is_quick(tree, empty):
    def search(folder, query):
        command = [KODIK, "-C", folder, "-q", "index", "search", query]
        return lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL)

    subprocess.run([KODIK, "-C", tree, "-q", "index", "build"], check=True)
    contenders = {query: search(tree, query) for query in QUERIES}
    times = interleaved({"": search(empty, QUERIES[0]), **contenders})
    added = {query: (times[query] - times[""]) * 1000 for query in QUERIES}
    print(f"a search of one file: {times[''] * 1000:.0f} ms")
    for query, milliseconds in added.items():
        print(f"{query}: {milliseconds:+.0f} ms (at most {MAX_ADDED_MS})")
    return max(added.values()) <= MAX_ADDED_MS


def build_is_lean(tree):
    started = time.perf_counter()
    build = os.posix_spawn(KODIK, [KODIK, "-C", tree, "-q", "index", "build"], os.environ)
    _, status, usage = os.wait4(build, 0)
    seconds = time.perf_counter() - started
    megabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    print(f"first build: {seconds:.0f} s, {megabytes:.0f} MB (at most {MAX_MEGABYTES})", flush=True)
    subprocess.run([KODIK, "-C", tree, "index", "status"], check=True)
    return status == 0 and megabytes <= MAX_MEGABYTES


def main(django, large_tree=None):
    with tempfile.TemporaryDirectory() as profile, tempfile.TemporaryDirectory() as empty:
        os.environ["KODIK_HOME"] = profile
        Path(empty, "one.py").write_text(QUERIES[0])
        holds = query_is_quick(django, empty)
        return 0 if (not large_tree or build_is_lean(large_tree)) and holds else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
