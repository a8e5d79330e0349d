"""Joining and inheriting options, and naming those that are lost, all by their rules."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

from kodik_cli.events import Emit, Notice, ignore
from kodik_cli.options import RULES, Join, OptionRule, ResolvedOptions, TurnOptions, joint_check
from kodik_cli.profile.config import narrowest_variables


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
