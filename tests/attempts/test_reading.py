"""What reads, snapshots and exports tell of attempts and of piped input."""

import pytest

from tests.support.attempts import write

pytestmark = pytest.mark.slow


def test_every_attempt_can_be_read_and_the_applied_one_is_named(cli, server):
    server.script(*["The zebra lock is held."] * 4, write("ok", "x"), "Made it.")
    cli("ask", "--attempts", "2", "--check", "test -f ok", "--without", "give_up", "fix")
    whole = cli("session", "read", "last").out
    assert "attempts 1, 2. Attempt 2 was applied, and changed ok." in whole
    first, second = (cli("session", "read", "last", "--attempt", n).out for n in "12")
    assert "zebra" in first and "Made it." not in first and "not applied" in first
    assert "Made it." in second and "is applied" in second
    cli("session", "read", "last", "--attempt", "3", code=3)


def test_work_that_was_not_applied_is_said_to_be_so_everywhere(cli, server):
    server.script(write("a.txt", "x"), "Wrote it.")
    cli("ask", "--no-apply", "write it")
    snapshot = cli("session", "snapshot", "last").out.strip()
    for words in (
        ("read", "last"),
        ("read", "last", "--json"),
        ("read", snapshot),
        ("export", "last"),
    ):
        assert "was not applied" in cli("session", *words).out
    quoted = cli("tools", "run", "read_session", f'{{"snapshot_id": "{snapshot}"}}').out
    assert "was not applied" in quoted


def test_piped_input_is_shown(kodik, cli, server):
    server.script("It failed.")
    kodik("ask", "why?", stdin="first\nPIPED\n")
    for verb in ("read", "export"):
        assert "### Piped input\n```\nfirst\nPIPED\n```" in cli("session", verb, "last").out
