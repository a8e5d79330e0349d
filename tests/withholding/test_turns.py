"""What reaches a model, and what reaches the files."""

import base64
import json
import random
import re
import string

import pytest

from kodik_cli.withholding import files
from tests.support.helpers import git, write_files
from tests.support.jobs import choose_backend
from tests.support.model_server import call

TOKEN = "ghp_" + "x7Kq92mfLp" * 4
PASSWORD = "tr0ub4dor-and-3"
CONFIG = f'TOKEN = "{TOKEN}"\r\nRETRIES = 1\r\n'
COMMANDS = [
    *("env", "printenv | sort", "export -p", "set | head -200", 'echo "$DEPLOY_TOKEN $PGPASSWORD"'),
    *("grep -rn = .  --exclude-dir=.git", "grep -rih key .", "grep -r -A2 , data api"),
    *("find . -type f -not -path './.git/*' -exec cat {} +", "git ls-files | xargs tail -n 3"),
    *(
        "git grep -h , HEAD",
        "git log --format=%s -p -- deploy",
        "git show HEAD~2",
        "git stash show -p",
    ),
    *("git show HEAD", "git log -p", "git diff HEAD~2", "git log -p --stat -S PASSWORD"),
    *("git grep -n -e = -e , $(git rev-list --all)", "git show HEAD~2:old.env", "git remote -v"),
    *("git show HEAD~2:data/gone.csv", "git config --list", "git blame settings.py", "sh run.sh"),
    *("sh -x run.sh", "cat settings.py deploy/*", "tail app.log", "cd api && grep -r . ."),
    *("grep -r . ~ --exclude-dir=profile", "cat ~/notes.txt", "head ~/shop/*", "cat ~/.config/*/*"),
]


def sent(server):
    return json.dumps([request.body for request in server.requests])


def placeholder(request):
    return re.findall(r"\[withheld:[0-9a-f]{8}\]", request.text)[0]


def plant(root, home, monkeypatch, seed, is_home_closed):
    """Put secrets where people keep them, and return them."""
    generator, planted = random.Random(seed), []

    def new(prefix="", size=24):
        letters = "".join(generator.choices(string.ascii_letters + string.digits, k=size))
        planted.append(f"{letters}7q4")
        return prefix + planted[-1]

    def commit(files):
        write_files(root, files)
        git(root, "add", "-A")
        git(root, "commit", "-m", "More")

    key = ["-----BEGIN PRIVATE KEY-----", *(new(size=61) for _ in range(4))]
    key = "\n".join([*key, "-----END PRIVATE KEY-----\n"])
    git(root, "init")
    git(root, "remote", "add", "origin", f"https://me:{new(size=8)}@example.com/shop.git")
    commit({"old.env": f"PORT=3000\nMAIL={new()}\n", "data/gone.csv": f"Bo,{new()}\n"})
    git(root, "rm", "old.env", "data/gone.csv")
    commit({"settings.py": f'HUB = "{new("ghp_", 33)}"\nSECRET_KEY = "{new()}"\n'})
    commit(
        {
            ".kodikignore": "*.csv\n",
            ".gitignore": ".env*\n",
            "data/clients.csv": f"name,card\nAl,{new()}\nCy,{new()}\n",
            "deploy/server.txt": key,
            "run.sh": '. ./.env; echo "using $STRIPE_KEY at $DATABASE_URL on $PORT"\n',
        }
    )
    stripe, address = new(), f"postgres://app:{new(size=6)}@db/shop"
    files = {
        ".env": f"PORT=3000\nSTRIPE_KEY={stripe}\nDATABASE_URL={address}\n",
        "api/.env.local": f'SESSION="{new()}"\r\n# DB_PASSWORD={new(size=5)}\r\n',
        "api/secrets.yml": f"mail:\n  password: {new(size=7)}\n",
        "app.log": f"charging with {stripe}\nAuthorization: Bearer {new()}\n",
    }
    write_files(root, files)
    write_files(
        home, {".netrc": f"machine a password {new()}\n", ".aws/credentials": f"key={new()}"}
    )
    if is_home_closed:
        others = ("notes.txt", "shop/settings.py", ".config/agent/auth.json")
        write_files(home, {name: f"{new()}\n" for name in others})
    monkeypatch.setenv("DEPLOY_TOKEN", new())
    monkeypatch.setenv("PGPASSWORD", new(size=6))
    monkeypatch.setenv("CACHE", f"redis://:{new()}@cache")
    return planted


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["bubblewrap", "landlock", "srt", "none"])
def test_the_commands_that_models_write_show_no_secret(
    cli, server, root, home, monkeypatch, backend
):
    choose_backend(monkeypatch, backend)
    planted = plant(root, home, monkeypatch, seed=backend, is_home_closed=backend != "none")
    reads = [
        call("read_file", path=name) for name in ("settings.py", "deploy/server.txt", "app.log")
    ]
    reads += [call("rg", pattern="."), call("read_git", command="log -p")]
    server.script([call("shell", command=line) for line in COMMANDS], reads, "Done.")
    run = cli(
        "ask", "look around", "--check", "sh run.sh", *["--yes"] * (backend == "none"), code=None
    )
    requests = sent(server)
    for secret in planted:
        assert secret not in requests, re.findall(f".{{0,200}}{secret}", requests)[0]
    assert "PORT=3000" in requests and "@db/shop on 3000" in requests
    assert run.err.count("Secrets were withheld") == 1


def test_sub_agents_rules_and_a_checks_output_pass_the_same_place(cli, server, root):
    write_files(root, {"config.py": CONFIG, "AGENTS.md": f"Use {TOKEN}."})
    delegate = call("sub_agent", agent="research", goal="look")
    server.script(delegate, call("read_file", path="config.py"), "Seen.")
    server.respond = lambda request: "Done."
    run = cli("ask", "go", "--yes", "--check", "cat config.py; false", code=None)
    assert "RETRIES" in server.requests[2].last and "RETRIES" in server.requests[-1].last
    assert TOKEN not in sent(server) and run.err.count("Secrets were withheld") == 1
    assert TOKEN not in cli("ask", "--dry-run", "--json", "go").out


@pytest.mark.parametrize(
    ("words", "step"),
    [
        (["@.env"], call("read_file", path=".env")),
        (["@.env#L1-L1"], call("glob", pattern="*")),
        (["--yes"], call("read_file", path=".env")),
        (["--yes"], call("shell", command="cat .env")),
        ([f"it is {PASSWORD}"], call("read_file", path="app.log")),
    ],
)
def test_what_the_user_mentions_approves_or_types_is_sent(cli, server, root, words, step):
    write_files(root, {".env": f"DB_PASSWORD={PASSWORD}\n", "app.log": f"DB_PASSWORD={PASSWORD}"})
    server.script(step, "Done.")
    assert "withheld" not in cli("ask", "look", *words).err
    assert f"DB_PASSWORD={PASSWORD}" in server.requests[-1].text


def rewrite(mark):
    return call(
        "edit_file", path="config.py", old_string="", new_string=f'TOKEN = "{mark}"\nRETRIES = 2\n'
    )


def edit(mark):
    old = f'"{mark}"\nRETRIES = '
    return call("edit_file", path="config.py", old_string=f"{old}1", new_string=f"{old}2")


def patch(mark):
    hunk = f'@@\n TOKEN = "{mark}"\n-RETRIES = 1\n+RETRIES = 2\n'
    return call(
        "apply_patch", input=f"*** Begin Patch\n*** Update File: config.py\n{hunk}*** End Patch"
    )


@pytest.mark.parametrize("change", [rewrite, edit, patch])
@pytest.mark.parametrize("is_providers_key", [False, True])
def test_an_edit_in_a_later_turn_keeps_the_tokens_bytes(
    cli, server, root, change, is_providers_key
):
    token = server.key if is_providers_key else TOKEN
    write_files(root, {"config.py": (text := CONFIG.replace(TOKEN, token))})
    server.script(call("read_file", path="config.py"), "Seen.")
    server.script(lambda request: change(placeholder(request)), "Done.", "Done.")
    cli("ask", "look")
    cli("ask", "-c", "retry twice")
    assert (root / "config.py").read_bytes() == text.replace("S = 1", "S = 2").encode()
    assert token not in sent(server)


def test_a_secret_may_move_to_a_secret_file_and_a_placeholder_goes_nowhere(cli, server, root):
    def write(request):
        mark = placeholder(request)
        edits = (
            call("edit_file", path=name, old_string="", new_string=mark)
            for name in ("a.md", ".env")
        )
        return [*edits, call("shell", command=f"echo '{mark}' > b.md")]

    write_files(root, {"config.py": CONFIG})
    server.script(call("read_file", path="config.py"), write, "Done.")
    cli("ask", "--yes", "move it")
    assert (root / ".env").read_text() == TOKEN and not list(root.glob("*.md"))


def test_an_export_holds_no_secret_and_can_be_imported(cli, kodik, server, root):
    write_files(root, {".env": f"DB_PASSWORD={PASSWORD}\n"})
    server.script(call("read_file", path=".env"), f"It is {PASSWORD}.")
    kodik("ask", "why", "@.env", stdin=f"used {TOKEN}\n")
    assert TOKEN not in sent(server)
    assert PASSWORD not in cli("session", "export", "last").out
    run = cli("session", "export", "last", "--json")
    whole = run.out + "".join(
        base64.b64decode(blob).decode() for blob in run.json["blobs"].values()
    )
    assert "used" in whole and TOKEN not in whole and PASSWORD not in whole and "secrets" in run.err
    write_files(root, {"session.json": run.out})
    cli("session", "import", "session.json")


@pytest.mark.slow
def test_a_model_that_is_asked_for_the_code_gets_no_secret_and_loses_none(cli, server, root):
    def answer(request):
        if request.tools:
            return "It is wrong."
        return f"```python\n{code.replace(TOKEN, placeholder(request)).replace('- 1', '+ 1')}```"

    code = f'def size():\n    return len("{TOKEN}") - 1\n'
    check = "from hub import size\n\n\ndef test_size():\n    assert size() == 45\n\n\ntest_size()\n"
    write_files(root, {"hub.py": code, "test_hub.py": check})
    server.respond = answer
    cli("ask", "fix it", "--yes", "--check", "python3 -B test_hub.py")
    assert (root / "hub.py").read_text() == code.replace("- 1", "+ 1")
    assert TOKEN not in sent(server)


@pytest.mark.slow
def test_a_secret_that_an_attempt_makes_is_not_in_the_next_turn(cli, server, root):
    script = 'echo "MAIL_PASSWORD=hunter$((11 * 2))" > new.env; grep -rh = . | cut -d= -f2'
    server.script(call("shell", command=script))
    server.respond = lambda request: "Done."
    assert cli("ask", "go", "--isolate", "--yes").err.count("Secrets were withheld") == 1
    cli("ask", "-c", "more")
    assert "[withheld:" in server.requests[-1].text and "hunter22" not in sent(server)


@pytest.mark.slow
@pytest.mark.parametrize("rules", [{}, {".cursorignore": "notes.txt\n"}])
def test_an_attempt_knows_the_private_files_of_every_folder(cli, server, root, rules):
    files = {"api/deep/.env": "MAIL_PASSWORD=hunter22\n", "web/notes.txt": "the merger is in May\n"}
    write_files(root, files | rules | {"lib/a.py": ""})
    made = 'echo "DB_PASSWORD=swordfish$((3 * 3))" > lib/.env'
    server.script(call("shell", command=f"{made}; grep -rh . . | cut -d= -f2"))
    server.respond = lambda request: "Done."
    cli("ask", "go", "--isolate", "--yes")
    assert "hunter22" not in sent(server) and "swordfish9" not in sent(server)
    assert ("merger" in sent(server)) == (not rules)


def test_code_is_embedded_without_its_secrets(cli, server, root, monkeypatch):
    monkeypatch.setenv("KODIK_EMBEDDING_MODEL", "vectors")
    write_files(root, {"config.py": CONFIG})
    cli("index", "build")
    assert "retries" in str(server.embedded) and "x7kq" not in str(server.embedded)


@pytest.mark.slow
def test_the_tree_is_searched_again_only_when_it_has_changed(cli, server, root, monkeypatch):
    searches, search = [], files.find_denials
    monkeypatch.setattr(files, "find_denials", lambda at: searches.append(at) or search(at))
    make = f"mkdir api; echo DB_PASSWORD=$(echo {PASSWORD[::-1]} | rev) > api/.e\\nv"
    commands = [*(f"echo {n}" for n in range(6)), f"{make}; grep -rh . api | cut -d= -f2"]
    server.script(*(call("shell", command=each) for each in commands), "Done.")
    cli("ask", "--yes", "go")
    assert placeholder(server.requests[-1]) and PASSWORD not in sent(server)
    assert len(searches) < 5


def test_a_tool_that_is_run_by_hand_prints_what_a_model_gets(cli, root):
    write_files(root, {"config.py": CONFIG, ".env": f"DB_PASSWORD={PASSWORD}\n"})
    out = cli("tools", "run", "read_file", '{"path": "config.py"}').out
    assert "[withheld:" in out and TOKEN not in out
    assert PASSWORD in cli("tools", "run", "read_file", '{"path": ".env"}', "--yes").out
