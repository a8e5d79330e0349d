from itertools import cycle

import pytest

from tests.support.helpers import write_files
from tests.support.model_server import call


def edit(old, new):
    return call("edit_file", path="a.txt", old_string=old, new_string=new)


@pytest.mark.parametrize(
    "rut",
    [
        [call("read_file", path="missing.py")],
        [call("read_file", path="a.txt")],
        [call("shell", command="seq 9000; echo took 0.$RANDOM s")],
        [call("read_file", path="a.txt"), call("glob", pattern="*")],
        [edit("one", "two"), edit("two", "one")],
    ],
)
def test_a_rut_is_told_and_then_stopped(cli, server, root, rut):
    write_files(root, {"a.txt": "one\n"})
    replies = cycle(rut)
    server.respond = lambda request: next(replies)
    run = cli("ask", "-y", "go", code=1)
    told = ["same result 3 times" in request.last for request in server.requests]
    assert 3 <= told.index(True) <= 3 * len(rut)
    assert len(server.requests) <= 10 * len(rut)
    assert run.out == "" and "with the same result" in run.err


@pytest.mark.parametrize(
    "replies",
    [
        [call("shell", command="test -e ready")] * 6,
        [call("shell", command="echo x >> log; wc -l log; false")] * 12,
        [edit("un" + " " * spaces + "known", "x") for spaces in range(12)],
        [[edit(f"{n}\n", f"{n + 1}\n"), call("glob", pattern="*")] for n in range(12)],
        [[call("glob", pattern="*")] * 12],
    ],
)
def test_polling_and_trying_are_no_rut(cli, server, root, replies):
    write_files(root, {"a.txt": "0\n"})
    server.script(*replies, "Done.")
    assert cli("ask", "-y", "go").out == "Done.\n"
