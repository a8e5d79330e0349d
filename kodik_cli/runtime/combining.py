"""Joining and inheriting options when messages meet, and naming those that are lost."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

from kodik_cli.events import Emit, Notice, ignore
from kodik_cli.options import RULES, Join, OptionRule, ResolvedOptions, TurnOptions, joint_check
from kodik_cli.profile.config import narrowest_variables
from kodik_cli.runtime.handle import SessionHandle
from kodik_cli.sessions.log import last_where, latest_record
from kodik_cli.sessions.records import Prompt, Setup

# An answer to a question is a part of the same work, so these hold for it too.
_FOR_AN_ANSWER = ("schema", *(path for path in RULES if path.startswith("budget.")))
# Marks the limits of unfinished work, which a turn that only talks about it passes on.
_UNFINISHED = "unfinished"


def join(everyones: Sequence[TurnOptions], emit: Emit) -> TurnOptions:
    """Return the options of one message that is made of several."""
    values = {path: _combine(path, rule.join, everyones) for path, rule in RULES.items()}
    joined = TurnOptions().with_values(values).usable_in(values["mode"])
    lost = {flag for each in everyones for flag in lacking(joined, each, exact=["first"])}
    if lost:
        emit(Notice(f"The joined message goes without {', '.join(sorted(lost))}.", "warning"))
    return joined


def inherited(own: TurnOptions, *older: TurnOptions) -> dict[str, Any]:
    """Return, by path, the values that change in `own` as it takes over from the older options."""
    values = {
        path: _combine(path, rule.inherit, [own, *older])
        for path, rule in RULES.items()
        if rule.inherit
    }
    names = {f"KODIK_{r.setting.upper()}" for r in RULES.values() if r.inherit and r.setting}
    variables = {n: text for old in older for n, text in old.environment.items() if n in names}
    values["environment"] = variables | own.environment
    return {path: new for path, new in values.items() if new != own.get(path)}


def cutting_in(own: Sequence[TurnOptions], stopped: TurnOptions, emit: Emit) -> TurnOptions:
    """Return the options of the first of some messages that together replace a stopped turn."""
    joined = join(own, ignore)
    values = inherited(joined, stopped.usable_in(joined.mode))
    result = joined.with_values(values)
    if kept := lacking(joined, result):
        emit(Notice(f"This message keeps the stopped turn's {' and '.join(kept)}."))
    # The session remembers its model.
    if lost := lacking(result, replace(stopped, model=None)):
        emit(Notice(f"This message goes without the stopped turn's {', '.join(lost)}.", "warning"))
    return own[0].with_values(values)


def continuing(own: ResolvedOptions, old: TurnOptions) -> ResolvedOptions:
    """Return the options of a turn that goes on with the work of an older one."""
    # Where one value wins, the order is: what was given, the older one, the setting.
    single = {path: own.given.get(path) for path, rule in RULES.items() if rule.inherit == "first"}
    bare, given = own.with_values(single), own.given.with_values(inherited(own.given, old))
    return replace(bare.with_values(inherited(bare, old, own)), given=given)


def lacking(actual: TurnOptions, wanted: TurnOptions, exact: Collection[Join] = ()) -> list[str]:
    """Return, as flags, what `wanted` asks for and `actual` lacks.

    Another value is as good as the wanted one, except in options that join in a way of `exact`.
    """
    flags: list[str] = []
    for path, rule in RULES.items():
        has, wants = actual.get(path), wanted.get(path)
        if not rule.flag or wants in (has, rule.default):
            continue
        if rule.grants:
            flags += _spell(rule, tuple(w for w in wants if not rule.grants(actual.permissions, w)))
        elif isinstance(wants, tuple):
            flags += _spell(rule, tuple(each for each in wants if each not in has))
        elif has == rule.default or rule.join in exact:
            flags += _spell(rule, wants)
    return sorted(flags)


def _spell(rule: OptionRule, given: object) -> Iterator[str]:
    if isinstance(given, tuple):
        for each in given:
            yield from _spell(rule, each)
    elif isinstance(given, str):
        yield f"{rule.flag} `{given}`" if " " in given else f"{rule.flag} {given}"
    else:
        yield f"{rule.flag}"


def _combine(path: str, how: Join, everyones: Sequence[TurnOptions]) -> Any:
    rule, values = RULES[path], [each.get(path) for each in everyones]
    given = [each for each in values if each != rule.default]
    if not given:
        return values[0]
    match how:
        case "first" | "any":
            return given[0]
        case "least":
            return min(given)
        case "most":
            return max(given)
        case "union":
            return tuple(dict.fromkeys(member for each in given for member in each))
        case "all" if grants := rule.grants:
            members = _combine(path, "union", everyones)
            return tuple(m for m in members if all(grants(e.permissions, m) for e in everyones))
        case "all":
            return given[0] if given == values else rule.default
        case "checks":
            return joint_check(given)
        case "variables":
            return narrowest_variables(values)


def follow_up(
    handle: SessionHandle, own: TurnOptions, mode: str, emit: Emit, *, is_queued: bool = False
) -> tuple[TurnOptions, dict[str, Any]]:
    """Return the message's options, and the limits to record with it for the next one.

    One that `is_queued` took over what it should when it was added, but for the session's own.
    """
    earlier, is_unfinished = _earlier_limits(handle, is_queued)
    old = TurnOptions().with_values(earlier)
    answering = {p: earlier[p] for p in _FOR_AN_ANSWER if p in earlier and own.get(p) is None}
    whole = own.with_values(inherited(own, old) | answering)
    options = whole.usable_in(mode)
    if kept := lacking(own, options):
        source = "the unfinished turn's" if is_unfinished else "the session's"
        emit(Notice(f"This message keeps {source} {' and '.join(kept)}."))
    limits = inherited(TurnOptions(), whole)
    # The session remembers its level of reasoning.
    limits.pop("reasoning", None)
    limits |= {path: whole.get(path) for path in _FOR_AN_ANSWER if whole.get(path) is not None}
    if is_unfinished and mode in RULES["check"].not_in:
        limits[_UNFINISHED] = True
    return options, limits


def within_session(handle: SessionHandle, own: TurnOptions) -> TurnOptions:
    """Return the options of what is no message, and so keeps only the session's own limits."""
    return own.with_values(_earlier_limits(handle, is_queued=True)[0])


def _earlier_limits(handle: SessionHandle, is_queued: bool) -> tuple[dict[str, Any], bool]:
    record = latest_record(handle.database, handle.id, Prompt)
    limits = record.body.limits if record and isinstance(record.body, Prompt) else None
    # Even a turn that a restore took back counts.
    closed = "NOT json_extract(body, '$.project_context')"
    is_closed = last_where(handle.database, handle.id, Setup, closed)
    own = {"project_context": False} if is_closed else {}
    # An imported check would be a stranger's command, and an apply by hand records no limits.
    if not record or limits is None or record.origin == "imported":
        return own, False
    status = (handle.result_of(record.turn) or {}).get("status")
    is_unfinished = not is_queued and (status != "done" or _UNFINISHED in limits)
    paths = RULES.keys() & limits if is_unfinished else {"project_context"} & limits.keys()
    if status != "question":
        paths -= {*_FOR_AN_ANSWER}
    return {path: _as_tuples(limits[path]) for path in paths} | own, is_unfinished


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value
