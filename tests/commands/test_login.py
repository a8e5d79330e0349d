"""Starting: `login`, `logout`, and a bare `kodik`."""

import io
import stat
from pathlib import Path

import keyring
import pytest

from kodik_cli.profile.config_edit import write_setting
from kodik_cli.providers import system_keyring
from tests.support.chat import DOWN, ENTER, say
from tests.support.cli import KODIK
from tests.support.local_servers import dead_address, local_servers
from tests.support.model_server import ModelServer, call, failure
from tests.support.terminal import Terminal


@pytest.fixture
def vendor(profile):
    """A server that kodik is not set to use."""
    with ModelServer() as vendor, local_servers(profile):
        yield vendor
    assert not vendor.rejected


@pytest.fixture
def log_in(cli, monkeypatch):
    def log_in(piped, *arguments, code=0):
        data = piped.encode() if isinstance(piped, str) else piped
        with monkeypatch.context() as patch:
            patch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(data)))
            return cli("login", *arguments, code=code)

    return log_in


@pytest.mark.parametrize(
    ("form", "encoding"),
    [("{}\n", "utf-8"), ("{}\r\nuser: me\r\n", "utf-16"), ('export A_KEY="{}"', "utf-8-sig")],
)
def test_a_piped_key_is_tried_stored_privately_and_used(
    vendor, log_in, cli, profile, form, encoding
):
    profile.config_file.chmod(0o644)
    vendor.script(f"Hello, {vendor.key}", "Done.")
    run = log_in(form.format(vendor.key).encode(encoding), "work", "--base-url", vendor.url)
    assert 'work/scripted answered "Hello, [redacted]"' in run.err
    assert stat.S_IMODE(profile.config_file.stat().st_mode) == 0o600
    assert cli("ask", "hi").out == "Done.\n"


class Ring(keyring.backend.KeyringBackend):
    priority = 5

    def __init__(self):
        self.entries = {}

    def set_password(self, service, entry, key):
        self.entries[entry] = key

    def get_password(self, service, entry):
        return self.entries.get(entry)

    def delete_password(self, service, entry):
        del self.entries[entry]


@pytest.fixture
def ring(monkeypatch):
    monkeypatch.setattr(keyring.core, "_keyring_backend", ring := Ring())
    return ring


@pytest.mark.parametrize("is_ad_hoc", [False, True])
def test_a_key_goes_to_a_keyring(vendor, log_in, cli, profile, ring, monkeypatch, is_ad_hoc):
    Path("notes").write_text(f"mine is {vendor.key}")
    vendor.script("Hello.", "Hello.", call("read_file", path="notes"), "Done.")
    if is_ad_hoc:
        monkeypatch.setenv("KODIK_BASE_URL", vendor.url)
    for _ in range(2):
        assert "system's keyring" in log_in(vendor.key, "--base-url", vendor.url).err
    assert [*ring.entries.values()] == [vendor.key]
    assert vendor.key not in profile.config_file.read_text()
    assert cli("ask", "look").out == "Done.\n"
    assert "mine is [withheld" in vendor.requests[-1].last
    cli("logout")
    assert not ring.entries and "keyring" not in profile.config_file.read_text()


def test_a_key_in_a_keyring_stays_with_its_address(vendor, log_in, cli, ring):
    vendor.script("Hello.")
    log_in(vendor.key, "work", "--base-url", vendor.url)
    with ModelServer(key=vendor.key) as other:
        assert "401" in log_in("", "work", "--base-url", other.url, code=1).err
    ring.entries.clear()
    system_keyring.load.cache_clear()
    assert "Unlock it" in cli("ask", "hi", code=2).err
    assert "may still hold work-" in cli("logout").err


def test_a_keyring_that_keeps_plain_files_is_passed_over(vendor, log_in, profile, ring):
    ring.priority = 0.5
    vendor.script("Hello.")
    log_in(vendor.key, "--base-url", vendor.url)
    assert not ring.entries and vendor.key in profile.config_file.read_text()


def test_a_refused_key_changes_nothing(vendor, log_in, profile):
    before = profile.config_file.read_text()
    for more in ((), ("-m", "scripted")):
        run = log_in("wrong-key-0123", "--base-url", vendor.url, "--json", *more, code=1)
        assert "401" in run.err and "wrong-key" not in run.out + run.err
    assert profile.config_file.read_text() == before


def test_a_key_stays_with_its_address(vendor, log_in, cli, profile, monkeypatch):
    vendor.script("Hello.", "Done.")
    monkeypatch.setenv("KODIK_BASE_URL", vendor.url)
    stored = log_in(vendor.key, "--json").json
    assert stored == {"provider": "custom", "model": "custom/scripted", "key_stored": True}
    assert cli("ask", "hi").out == "Done.\n"
    with ModelServer(key=vendor.key) as other:
        monkeypatch.setenv("KODIK_BASE_URL", other.url)
        assert "401" in cli("ask", "hi", code=1).err
        assert "401" in log_in("", code=1).err
        other.key = None
        other.script("Hello.")
        log_in("")
    assert vendor.key not in profile.config_file.read_text()


def test_bad_arguments_are_explained(vendor, log_in):
    assert "Name the provider" in log_in("", code=2).err
    assert "anthropic?" in log_in("", "antropic", code=2).err
    assert "--base-url" in log_in("", "custom", code=2).err
    assert vendor.key not in log_in("", vendor.key, code=2).err
    assert "not a key" in log_in("x" * 20_000, "--base-url", vendor.url, code=2).err
    with dead_address() as dead:
        assert "Cannot reach" in log_in("", "--base-url", dead, code=1).err


def test_logout_removes_one_key_and_the_model_that_needs_it(cli, profile, monkeypatch):
    assert cli("logout", "--json").json["removed"] is False
    for name in ("openai", "groq"):
        write_setting(profile, None, f"providers.{name}.api_key", f"key-of-{name}")
    write_setting(profile, None, "model", "openai/gpt")
    assert "openai, groq" in cli("logout", code=2).err
    cli("logout", "mistral", code=3)
    monkeypatch.setenv("GROQ_API_KEY", "exported-key")
    assert "still has a key" in cli("logout", "groq").err
    assert "openai/gpt" in profile.config_file.read_text()
    assert cli("logout", "--json").json == {"provider": "openai", "removed": True}
    assert "key-of" not in (left := profile.config_file.read_text()) and "gpt" not in left


def test_off_a_terminal_a_bare_kodik_prints_help_by_purpose(cli):
    assert "Start here:\n  login" in cli(code=2).err
    sections = cli("ask", "--help").out.split("\n\n")
    first = next(each for each in sections if "\n  -" in each)
    assert first.startswith("Most used:") and "--check " in first
    assert max(each.count("\n  -") for each in sections) <= 12


@pytest.mark.slow
@pytest.mark.parametrize("columns", [40, 120])
def test_a_bare_kodik_with_no_model_logs_in_and_opens_chat(vendor, root, columns):
    vendor.pages["/v1/models"] = {"data": [{"id": "other"}, {"id": "scripted"}]}
    vendor.script(failure(400, "Not on your plan"), "Hello.", "It is four.")
    env = {"ANTHROPIC_BASE_URL": vendor.url}
    with Terminal(KODIK, columns=columns, rows=100, env=env) as terminal:
        terminal.wait_for("1. anthropic")
        say(terminal, "", "Paste the key")
        say(terminal, "wrong-key-0123", lambda text: text.count("Paste the key") == 2)
        say(terminal, vendor.key, "2. scripted")
        say(terminal, "", "What now?")
        say(terminal, "", lambda text: text.count("2. scripted") == 2)
        say(terminal, DOWN, "\n\n›")
        say(terminal, "two and two?", "It is four.")
    assert vendor.key.encode() not in terminal.raw and b"wrong-key" not in terminal.raw


@pytest.mark.slow
def test_a_running_server_comes_first_and_needs_no_key(root, profile):
    with ModelServer(key=None) as running, local_servers(profile, vllm=running.url):
        running.script("Hello.")
        with Terminal(KODIK, "login", "--json") as terminal:
            terminal.wait_for("1. vllm: running, with 1 model")
            say(terminal, "", "1. scripted")
            terminal.type(ENTER)
            assert terminal.exit_code() == 0 and '"model": "vllm/scripted"' in terminal.text


@pytest.mark.slow
def test_chat_starts_with_words_and_piped_input_and_is_continued(server, root):
    server.script("First answer.", "Second answer.")
    with Terminal("sh", "-c", f"echo PIPED | {KODIK} chat fix the bug") as chat:
        chat.wait_for("First answer.")
        say(chat, "more", "Second answer.")
    assert "fix the bug" in server.requests[0].last and "PIPED" in server.requests[0].last
    with Terminal(KODIK, "--mode", "ask", "-c") as chat:
        chat.wait_for("continued")
