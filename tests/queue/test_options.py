"""What becomes of each option when messages are joined, or one takes over from another."""

import json
import random
from dataclasses import fields, is_dataclass

import pytest

from kodik_cli.commands.turn_options import TurnFlags, turn_options
from kodik_cli.events import ignore
from kodik_cli.options import (
    MODES,
    RULES,
    Budget,
    Isolation,
    Permissions,
    ResolvedOptions,
    TurnOptions,
)
from kodik_cli.profile.settings import Settings
from kodik_cli.queue.store import Queue
from kodik_cli.runtime.combining import continuing, cutting_in, join
from kodik_cli.tools.definition import WRITING_MODES
from tests.support.helpers import write_files
from tests.support.model_server import call

EVERYTHING = Permissions(yes=True, network=True, no_sandbox=True, allow_all=True)


def paths(kind, prefix=""):
    for field in fields(kind):
        if is_dataclass(field.type):
            yield from paths(field.type, f"{field.name}.")
        else:
            yield prefix + field.name


def narrowest(*permissions):
    return join([TurnOptions(permissions=each) for each in permissions], ignore).permissions


def told(function, *arguments):
    events = []
    return function(*arguments, events.append), [event.text for event in events]


def test_every_field_has_a_rule_whose_flag_and_setting_exist():
    assert list(RULES) == list(paths(TurnOptions))
    parsed = [field.metadata["typer"] for field in fields(TurnFlags)]
    flags = {[option.default, *option.param_decls][-1] for option in parsed}
    assert {rule.flag for rule in RULES.values()} - {None} == flags - {"--wait-approval"}
    assert {rule.setting for rule in RULES.values()} <= {None, *paths(Settings)}
    assert set(RULES["check"].not_in) == set(MODES) - set(WRITING_MODES)


def test_each_flag_reaches_its_option(tmp_path):
    (schema := tmp_path / "schema.json").write_text("{}")
    texts = {"mode": "plan", "reasoning": "low", "fail_on": "low", "schema": str(schema)}
    lists = {"without": "shell", "allow_read": str(tmp_path), "allow_write": str(tmp_path)}
    for field in fields(TurnFlags):
        given = {bool: True, str | None: texts.get(field.name, "2")}
        flags = {field.name: given.get(field.type, [lists.get(field.name, "localhost")])}
        options = turn_options(TurnFlags(**{"attempts": "2"} | flags))
        flag = f"--{field.name.replace('_', '-')}"
        path = next((p for p in RULES if RULES[p].flag == flag), "permissions.wait_approval")
        assert options.get(path) != RULES[path].default, flag


def test_no_permission_is_inherited():
    granted = Permissions(**vars(EVERYTHING) | {"allow": ("a",), "allow_write": ("/x",)})
    old = TurnOptions(permissions=granted, environment={"KODIK_NETWORK": "1", "KODIK_ALLOW": "a"})
    assert cutting_in([TurnOptions()], old, ignore) == TurnOptions()
    assert continuing(ResolvedOptions(), old) == ResolvedOptions()
    # That one says what the check means, and goes with it.
    inherited = [rule.flag for rule in RULES.values() if rule.join == "all" and rule.inherit]
    assert inherited == ["--no-new-failures"]


def test_joined_messages_get_what_all_of_them_grant():
    first = Permissions(allow=("a*", "b*"), allow_read=("/x", "/y"), network=True)
    second = Permissions(allow=("b*",), allow_read=("/x/deep",), network=True, no_sandbox=True)
    common = Permissions(allow=("b*",), allow_read=("/x/deep",), network=True)
    assert narrowest(first, second) == narrowest(second, first) == common
    assert narrowest(first, Permissions(yes=True, network=True)) == first
    assert narrowest(Permissions(yes=True), Permissions(yes=True)) == Permissions(yes=True)
    first = Permissions(yes=True, allow_write=("/x", "/y"), allow_host=("a", "b"))
    second = Permissions(allow_write=("/x/deep",), allow_host=("b",))
    assert narrowest(EVERYTHING, first) == first
    assert narrowest(first, second, EVERYTHING) == second


def test_joined_messages_get_the_narrowest_of_their_variables():
    wide = {"KODIK_NETWORK": "1", "KODIK_ALLOW_HOST": "a", "KODIK_MAX_STEPS": "9"}
    narrow = {"KODIK_NETWORK": "0", "KODIK_MAX_STEPS": "3"}
    joined = join([TurnOptions(environment=each) for each in (wide, narrow)], ignore)
    expected = {"KODIK_NETWORK": "False", "KODIK_ALLOW_HOST": "[]", "KODIK_MAX_STEPS": "3"}
    assert joined.environment == expected


def test_in_any_order_a_joined_message_has_every_restriction_and_no_warning():
    everyones = [
        TurnOptions(),
        TurnOptions(budget=Budget(9, 500, 1.0), memory=False, isolation=Isolation(on=True)),
        TurnOptions(budget=Budget(3, 900, None, 60), isolation=Isolation(deliver=("dist/",))),
        TurnOptions(budget=Budget(cost=0.5), isolation=Isolation(applies=False), without=("a",)),
    ]
    isolation = Isolation(on=True, applies=False, deliver=("dist/",))
    budget = Budget(3, 500, 0.5, 60)
    expected = TurnOptions(without=("a",), memory=False, budget=budget, isolation=isolation)
    for seed in range(8):
        assert told(join, random.Random(seed).sample(everyones, 4)) == (expected, [])


def test_what_a_joined_message_goes_without_is_named():
    first = TurnOptions("ask", schema={"type": "array"})
    second = TurnOptions("code", check="make", schema={}, permissions=Permissions(yes=True))
    joined, said = told(join, [first, second])
    assert joined == first
    assert said == ["The joined message goes without --check make, --mode code, --schema, --yes."]


def test_a_message_that_cuts_in_keeps_the_guards_that_its_companions_lack():
    old = TurnOptions(
        "code",
        "a/model",
        check="old",
        permissions=Permissions(protect=(("tests/",),)),
        environment={"KODIK_PROTECT": "docs/"},
        isolation=Isolation(on=True, attempts=3, deliver=("dist/",)),
    )
    new, said = told(cutting_in, [TurnOptions("code"), TurnOptions("code", check="new")], old)
    isolation = Isolation(on=True, deliver=("dist/",))
    assert new == old.with_values({"model": None, "check": None, "isolation": isolation})
    assert said == [
        "This message keeps the stopped turn's --deliver dist/ and --isolate and --protect tests/.",
        "This message goes without the stopped turn's --attempts.",
    ]


@pytest.mark.parametrize(
    ("given", "old", "expected"),
    [("own", "old", "own"), (None, "old", "old"), (None, None, "setting")],
)
def test_the_check_of_an_attempt_outranks_the_setting(given, old, expected):
    own = ResolvedOptions(check=given or "setting", given=TurnOptions(check=given))
    assert continuing(own, TurnOptions(check=old)).check == expected


def test_a_question_about_an_attempt_passes_its_isolation_on():
    isolated = TurnOptions(isolation=Isolation(on=True, applies=False))
    own = ResolvedOptions("ask", given=isolated)
    assert continuing(own, isolated).isolation == isolated.isolation


def test_a_joined_turn_has_the_budget_and_the_schema_of_a_later_message(cli, server, root):
    write_files(root, {"s.json": '{"type": "array"}'})
    server.respond = "Done."
    cli("ask", "start")
    cli("queue", "add", "first")
    cli("queue", "add", "second", "--max-steps", "2", "--schema", "s.json")
    result = cli("queue", "send", "--json", code=7).json
    assert len(server.requests) == 3 and result["data"] is None
    assert "does not fit the schema" in server.requests[-1].last


@pytest.mark.parametrize("way", ["setting", "option"])
def test_protected_files_give_one_receipt_however_they_are_named(cli, server, root, way):
    write_files(root, {"kept": ""})
    server.script(call("edit_file", path="made", old_string="", new_string="x"), "Done.")
    if way == "setting":
        cli("config", "set", "protect", "kept")
    options = ["--protect", "kept"] if way == "option" else []
    receipt = cli("ask", "go", "--json", "--check", "test -f made", *options).json["receipt"]
    assert list(receipt.values())[:4] == ["test -f made", True, True, True]


@pytest.mark.parametrize(
    ("stored", "steps"),
    [
        ({"steps": 200}, None),
        ({"steps": 7}, 7),
        ({"steps": 200, "steps_given": False}, None),
        ({"steps": 200, "steps_given": True}, 200),
    ],
)
def test_an_old_queue_tells_given_steps_from_the_default(profile, database, stored, steps):
    draft = {"text": "go", "cwd": "/"}
    item = {"id": "a", "draft": draft, "options": {"budget": stored}, "fingerprint": ""}
    document = json.dumps({"format": 1, "items": [item]})
    write_files(profile.task_directory("s"), {"queued_messages.json": document})
    Queue(profile, database, "s").change("a", state="held")
    assert Queue(profile, database, "s").get("a").options.budget.steps == steps
