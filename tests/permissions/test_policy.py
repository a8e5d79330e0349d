from functools import partial

import pytest

from kodik_cli.permissions.addresses import classify
from kodik_cli.profile.paths import Profile
from tests.support.helpers import write_files
from tests.support.judging import Judge


@pytest.fixture
def judge(root, profile):
    write_files(root, {".kodikignore": "private/\n"})
    return partial(Judge, root, profile)


@pytest.mark.parametrize(
    ("path", "read", "write"),
    [
        ("src/a.py", "allow", "allow"),
        (".gitignore", "allow", "allow"),
        (".env.example", "allow", "allow"),
        (".kodik/rules/a.md", "allow", "allow"),
        (".git/hooks/pre-commit", "allow", "ask"),
        ("vendor/lib/.GIT/config", "allow", "ask"),
        (".kodikignore", "allow", "ask"),
        (".kodik/config.toml", "allow", "ask"),
        ("sub/.env.local", "ask", "ask"),
        ("server.key", "ask", "ask"),
        ("/etc/hosts", "ask", "ask"),
        ("private/a", "refuse", "refuse"),
    ],
)
def test_reads_and_writes(judge, root, path, read, write):
    for effects, action in (({"reads": (root / path,)}, read), ({"writes": (root / path,)}, write)):
        verdict = judge()(**effects)
        approved = "refuse" if action == "refuse" else "allow"
        assert verdict.action == action
        assert judge(yes=True)(**effects).action == approved
        assert judge()(**effects, remembered=verdict.remember).action == approved


def test_the_target_of_a_linked_settings_file_is_guarded_too(judge, root):
    (root / ".kodik/config.toml").symlink_to("../team.toml")
    assert judge()(writes=(root / "team.toml",)).action == "ask"


def test_grants_open_a_folder_for_reading_but_not_its_secrets(judge, root):
    other = root.parent / "project two"
    assert f"--allow-read '{other}'" in judge()(reads=(other / "a",)).flag
    for policy in (judge(allow_read=(str(other),)), partial(judge(), readable=[other])):
        assert policy(reads=(other / "deep/a",)).action == "allow"
        assert policy(reads=(other / ".env",)).action == "ask"
        assert policy(writes=(other / "a",)).action == "ask"
    assert judge()(reads=(other / ".env",), readable=[other / ".env"]).action == "allow"


def test_the_profile_asks_even_inside_the_workspace(home, profile):
    policy, spill = Judge(home, profile, allow_read=(str(home),)), profile.task_files("s")
    assert policy(reads=(profile.config_file,), readable=[home, spill]).action == "ask"
    assert policy(reads=(spill / "out",), readable=[spill]).action == "allow"
    assert policy(f"cat {spill}/out", readable=[spill]).action == "allow"
    assert policy(writes=(spill / "out",), readable=[spill]).action == "ask"


def test_a_workspace_under_the_profiles_folder_is_still_a_workspace(root):
    policy = Judge(root, Profile(root.parent, root.parent / "cache"))
    assert policy(reads=(root / "a",), writes=(root / "a",)).action == "allow"


@pytest.mark.parametrize("settings", [{"checkpoints": False}, {"approve": "always-ask"}])
def test_edits_ask_and_always_covers_only_ordinary_ones(judge, root, settings):
    policy = judge(settings=settings)
    verdict = policy(writes=(root / "a",))
    assert verdict.action == "ask"
    assert policy(reads=(root / "a",)).action == "allow"
    assert policy(writes=(root / "b",), remembered=verdict.remember).action == "allow"
    assert policy(writes=(root / "b", root / ".git/x"), remembered=verdict.remember).action == "ask"


@pytest.mark.parametrize(
    ("url", "text", "action"),
    [
        ("https://example.com/a", "read https://example.com/a.", "allow"),
        ("https://example.com/a#top", "[doc](https://EXAMPLE.com/a/), please", "allow"),
        ("https://example.com/a_(b)", "(see https://example.com/a_(b)).", "allow"),
        ("https://example.com/%D1%8F", "открой «example.com/я»", "allow"),
        ("http://localhost:8000/", "is localhost:8000 up?", "allow"),
        ("https://10.0.0.1/a", "https://10.0.0.1/a", "allow"),
        ("https://example.com/a?data=1", "https://example.com/a", "ask"),
        ("https://example.com/a", "https://example.com/about", "ask"),
        ("https://data@example.com/a", "https://example.com/a", "ask"),
        ("https://example.co", "https://example.com", "ask"),
        ("https://example.com", "write to me@example.com", "ask"),
        ("http://localhost:9000", "http://localhost:8000", "ask"),
        ("https://169.254.1.1/", "https://169.254.1.1/", "refuse"),
        ("https://[oops/", "", "refuse"),
    ],
)
def test_web_addresses(judge, url, text, action):
    assert judge()(url=url, user_text=text).action == action
    assert judge(yes=True)(url=url).action == ("refuse" if action == "refuse" else "allow")


def test_always_covers_a_site_until_it_turns_out_to_be_private(judge):
    policy = partial(judge(), remembered=judge()(url="https://example.com/a").remember)
    assert policy(url="https://example.com/b").action == "allow"
    assert policy(url="https://example.org/a").action == "ask"
    assert policy(url="https://example.com/b", private_address=True).action == "ask"


def test_classify():
    hosts = {
        "public": "example.com 8.8.8.8 2606:4700::1 localhost.example.com имя.рф",
        "loopback": "localhost app.LOCALHOST. 127.8.0.1 [::1] 0.0.0.0 2130706433 0x7f.1",
        "private": "10.1.2.3 172.16.0.1 192.168.0.1 100.64.0.1 fd12::1 ::ffff:10.0.0.1 224.0.0.1",
        "link_local": "169.254.1.1 fe80::1%eth0 ::ffff:a9fe:101 64:ff9b::a9fe:101 0251.254.1.1",
    }
    expected = {host: kind for kind, names in hosts.items() for host in names.split()}
    assert {host: classify(host) for host in expected} == expected
