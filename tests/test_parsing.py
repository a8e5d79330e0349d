"""The limits on what comes from outside: its nesting, and the wait for it."""

import json
import os

import pytest

from kodik_cli.codec import DEEPEST, TooDeepError, load_json, load_toml
from tests.support.model_server import raw_call

SHAPES = {
    "arrays": (load_json, lambda n: "[" * n + "]" * n),
    "objects": (load_json, lambda n: '{"a":' * n + "1" + "}" * n),
    "inline tables": (load_toml, lambda n: "a=" + "{a=" * (n - 1) + "1" + "}" * (n - 1)),
    "dotted key": (load_toml, lambda n: '"a=#" . ' * (n - 1) + "a = 1"),
    "header": (load_toml, lambda n: "[" + "a." * (n - 2) + "a]"),
}
DEEP = "[" * 5000 + "]" * 5000
TOO_DEEP = "more than 100 levels"


@pytest.mark.parametrize("shape", SHAPES)
def test_the_limit_is_exact(shape):
    load, nested = SHAPES[shape]
    assert load(nested(DEEPEST)) is not None
    for depth in (DEEPEST + 1, 20_000):
        with pytest.raises(TooDeepError):
            load(nested(depth))


@pytest.mark.parametrize("form", ['"\\"{}"', "'{}'", '"""\n"{}""""', "'''\n'{}'''", "1 # {}"])
def test_dots_outside_keys_do_not_count(form):
    assert load_toml(f"a = {form.format('.' * 200)}\nb = {[0.5] * 200}")["b"] == [0.5] * 200


@pytest.mark.parametrize("text", [f"allow = {DEEP}", "a." * 20_000 + "a = 1"], ids=["list", "key"])
def test_deep_settings(cli, profile, text):
    profile.create()
    profile.config_file.write_text(text)
    for command in (("ask", "hi"), ("config", "set", "memory", "false")):
        assert TOO_DEEP in cli(*command, code=2).err


def test_a_deep_variable(cli, monkeypatch):
    monkeypatch.setenv("KODIK_ALLOW", DEEP)
    assert TOO_DEEP in cli("ask", "hi", code=2).err


@pytest.mark.parametrize(
    ("schema", "cause"),
    [(f'{{"const": {DEEP}}}', TOO_DEEP), ('{"$ref": "#"}', "leads back to itself")],
    ids=["deep", "circular"],
)
def test_a_bottomless_schema(cli, root, schema, cause):
    (root / "schema.json").write_text(schema)
    assert cause in cli("ask", "--schema", "schema.json", "hi", code=2).err


def test_a_deep_answer_is_asked_for_again(cli, root, server):
    (root / "schema.json").write_text('{"items": {"$ref": "#"}}')
    server.script(DEEP, deepest := "[" * DEEPEST + "]" * DEEPEST)
    assert cli("ask", "--schema", "schema.json", "hi", "--json").json["data"] == json.loads(deepest)
    assert TOO_DEEP in server.requests[-1].last


def test_a_session_with_the_deepest_answer_is_exported_and_imported(cli, root, server):
    (root / "schema.json").write_text("{}")
    server.script(deepest := "[" * DEEPEST + "]" * DEEPEST)
    cli("ask", "--schema", "schema.json", "hi")
    (root / "deep.json").write_text(cli("session", "export", "last", "--json").out)
    imported = cli("session", "import", "deep.json").out.strip()
    assert deepest in cli("session", "export", imported, "--json").out


@pytest.mark.parametrize("depth", [500, 5000])
def test_deep_arguments(cli, server, depth):
    arguments = '{"path": ' + "[" * depth + "]" * depth + "}"
    server.script(raw_call("read_file", arguments), "Sorry.")
    cli("ask", "hi", "--events")
    assert "Bad arguments for read_file" in server.requests[-1].last
    assert TOO_DEEP in cli("tools", "run", "read_file", arguments, code=2).err


@pytest.mark.parametrize("arguments", [("hi",), ("--prompt-file", "-")])
def test_the_timeout_covers_input_that_never_ends(kodik, server, arguments):
    reader, writer = os.pipe()
    with open(reader) as stdin, open(writer, "w"):
        run = kodik.start("ask", "--timeout", "0.2", "--json", *arguments, stdin=stdin).finish(7)
    assert "had not ended after 0.2 s" in run.json["error"]["message"] and not server.requests
