"""What counts as a secret, and what must be left alone."""

import base64
import json
import random
import re

import pytest

from kodik_cli.withholding.withholder import Withholder
from kodik_cli.workspace.root import Workspace
from tests.support.helpers import git, write_files

NOISE = base64.b64encode(random.Random(1).randbytes(900)).decode()
WORD = re.sub(r"\W", "", NOISE)[:40]
KEY_LINES = [*(NOISE[at : at + 64] for at in range(0, 320, 64)), "Zm9v8A=="]
KEY = "\n".join(["-----BEGIN RSA PRIVATE KEY-----", *KEY_LINES, "-----END RSA PRIVATE KEY-----"])

ORDINARY = """PORT=3000
DEBUG=true
NODE_ENV=development
APP_NAME="My Shop"
API_URL=http://localhost:8080/api/v2
DATABASE_URL=postgres://postgres:postgres@localhost:5432/shop_dev
POSTGRES_PASSWORD=postgres
DJANGO_SETTINGS_MODULE=config.settings.local
AWS_REGION=us-east-1
MODEL=claude-3-5-sonnet-20241022
MAX_TOKENS=4096
TOKEN_TYPE=Bearer
TOKEN_URL=https://example.org/oauth2/token
KEY_FILE=./certs/server.key
TIMEOUT_MS=30000
API_KEY=your-key-here
SECRET=${OTHER}
"""
CODE = """password = os.environ["DB_PASSWORD"]
API_KEY=$(cat file) TOKEN=${{ secrets.TOKEN }} SECRET_KEY=base64url2048(x)
url = f"postgres://{user}:{password}@{host}:5432/db"; other = "https://u:%s@h" % secret
git clone ssh://git@example.com:22/a.git https://example.com:8080/@scope/pkg
class="task-list-item-checkbox-2024 sk-toggleable__label-arrow-container"
headers = {"Authorization": f"Bearer {token}", "token": "access_token_v2"}
if text.startswith("-----BEGIN PRIVATE KEY-----"):
    return load_pem_private_key_with_a_rather_long_name(text)
commit 9fceb02d0ae598e95dc970b74767f19372d61af8 550e8400-e29b-41d4-a716-446655440000
token = self.b64token2x
secret = oauth2_secret_v2
    token: OAuth2Token
    private_key: Secp256k1PrivateKey
rows.sort(key=created_at); connect("shop_dev"); print("letmein")
"""


def shown(workspace, text, **how):
    return re.sub(r"\[withheld:\w{8}\]", "#", Withholder(workspace).withhold(text, **how))


@pytest.mark.parametrize("text", [ORDINARY, CODE])
def test_ordinary_values_and_code_are_left_alone(root, workspace, monkeypatch, text):
    weak = "SORT_KEY=created_at\nDB_NAME=shop_dev\nDB_PASSWORD=shop_dev\nADMIN_PASSWORD=letmein\n"
    write_files(root, {".env": ORDINARY + weak})
    for line in ORDINARY.splitlines():
        monkeypatch.setenv(*line.split("=", 1))
    assert shown(workspace, text, command="grep -r .") == text


@pytest.mark.parametrize(
    ("form", "secret"),
    [
        ("curl -H 'Authorization: token {}'", f"ghp_{WORD}"),
        (r'"log": "used\n{}"', f"sk-ant-api03-{WORD}"),
        ("Stripe({})", f"sk_live_{WORD}"),
        ("id {}.", "AKIA" + "Q7X2M4P9Z1K5R8T3"),
        ("cookie={};", f"eyJ{WORD}.eyJ{WORD}.{WORD}"),
        ("origin https://me:{}@example.com/a.git (fetch)", "p@ss!word"),
        ("> Authorization: Bearer {}", WORD),
        ("\textraheader = AUTHORIZATION: basic {}\n", WORD),
        ("config/database.yml:4:  password: {}\r\n", "x7Kq92mfLp"),
        ("spring.datasource.password={}", "x7Kq92mfLp"),
        ("aws_secret_access_key = {}\n", NOISE[:40]),
        ('"Env": ["DB_PASSWORD={}"]', "x7Kq92mfLp"),
        ('aws_secret_access_key = "{}"', NOISE[:40]),
    ],
)
def test_a_secret_shows_by_its_shape(workspace, form, secret):
    assert shown(workspace, form.format(secret)) == form.format("#")


@pytest.mark.parametrize(
    "text",
    [
        json.dumps({"private_key": KEY}),
        KEY.replace("\n", "\r\n"),
        "\n".join(f"{number}|{line}" for number, line in enumerate(KEY.split("\n"))),
        KEY.replace("\n", "\n+"),
        KEY[:200],
        KEY[-170:].partition("\n")[2],
    ],
    ids=["json", "crlf", "numbered", "diff", "start", "end"],
)
def test_a_private_key_is_withheld_line_by_line(workspace, text):
    result = shown(workspace, text)
    assert not any(line[2:] in result for line in KEY_LINES)
    assert result.count("\n") == text.count("\n") and "PRIVATE KEY-----" in result


@pytest.mark.parametrize(
    ("name", "form", "secret"),
    [
        (".env", "\ufeffexport DB_PASSWORD='{}' # the new one\r\n", "correct horse battery"),
        ("api/.env.local", "# OLD_TOKEN={}\n", "hunter22"),
        (".env", "ANYTHING={}\r\n", WORD),
        (".env", "DSN=mysql://app:{}@db/shop\n", "tr0ub4dor"),
        (".env", "HOOK=https://example.com/hooks/{}\n", WORD),
        (".npmrc", "//example.com/:_authToken={}\n", "0f8fad5b-d9cb-469f-a165"),
        (".netrc", "machine example.com login me password {}\n", "hunter22"),
        (".pgpass", "localhost:5432:*:me:{}\n", "hunter22"),
        ("secrets.yaml", "mail:\n  password: {}  # rotate\n", "pa$$w0rd!"),
        ("credentials.json", '{{"installed":{{"id":1,"client_secret":"{}"}}}}', "hunter22"),
        ("config/master.key", "{}", "0f8fad5bd9cb469fa16570867728950e"),
        ("id_rsa", KEY.replace(KEY_LINES[2], "{}"), KEY_LINES[2]),
    ],
    ids=lambda value: value[:12],
)
def test_a_secret_files_value_is_withheld_anywhere(root, workspace, name, form, secret):
    write_files(root, {name: form.format(secret)})
    assert shown(workspace, f"it used {secret} to log in") == "it used # to log in"


def test_another_package_of_the_repository_counts(root):
    write_files(root, {"apps/api/.env": f"MAIL={WORD}\n", "apps/web/.kodik/config.toml": ""})
    git(root, "init")
    assert shown(Workspace(root / "apps/web"), f"sent with {WORD}") == "sent with #"


def test_a_secret_that_a_command_has_cut_is_withheld(root, workspace):
    secret = "acme-production-Zq81xK02mfTTb7Lw93hd5Yv4"
    write_files(root, {".env": f"API_KEY={secret}\n"})
    text = f"a {secret[:24]}\nb ...{secret[-13:]}\n{secret[:26]}\n{secret[26:]} acme-production"
    assert shown(workspace, text) == "a #\nb ...#\n#\n# acme-production"


def test_a_password_that_is_a_word_is_withheld_only_after_its_name(root, workspace):
    write_files(root, {".env": "ADMIN_PASSWORD=letmein\n"})
    assert (
        shown(workspace, 'letmein {"ADMIN_PASSWORD": "letmein"}')
        == 'letmein {"ADMIN_PASSWORD": "#"}'
    )


def test_variables_the_home_and_a_file_that_a_command_made_count(
    root, home, workspace, monkeypatch
):
    monkeypatch.setenv("PGPASSWORD", "first-pass-1")
    write_files(home, {".aws/credentials": "[default]\naws_secret_access_key = second-pass-2\n"})
    secrets, text = Withholder(workspace), "first-pass-1 second-pass-2 third-pass-3"
    assert re.findall(r"\w+-pass-\d", secrets.withhold(text)) == ["third-pass-3"]
    write_files(root, {"new/.env": "TOKEN=third-pass-3"})
    result = secrets.withhold(text, command="./setup")
    assert "pass" not in result and secrets.withhold(result) == result


def test_a_denied_files_lines_are_withheld_unless_an_open_file_has_them(root, workspace):
    files = {"dist/a.js": "const shared = 1\nconst hidden = 2\n", "a.js": "const shared = 1\n"}
    write_files(root, files | {".kodikignore": "dist/\n"})
    text = "const shared = 1\n  7\tconst hidden = 2\ndist/a.js:3:1: error: bad\n"
    assert shown(type(workspace)(root), text, command="") == text.replace("const hidden = 2", "#")
