"""Reading settings, from the environment over the workspace over the profile."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from kodik_cli.codec import dumps, load_toml
from kodik_cli.encoding import decode_text, read_text
from kodik_cli.errors import UsageError
from kodik_cli.events import Emit, Notice, ignore
from kodik_cli.options import joint_check
from kodik_cli.profile.paths import Profile
from kodik_cli.profile.settings import (
    PROVIDER_SETTING_TYPES,
    SETTING_TYPES,
    ProviderSettings,
    Settings,
    is_table,
    parse_setting,
    setting_type,
)
from kodik_cli.profile.trusted_files import Trust
from kodik_cli.text import did_you_mean, valid_unicode
from kodik_cli.workspace.project import Project

NARROWEST = {
    "memory": False,
    "other_agents": False,
    "checkpoints": True,
    "sandbox": True,
    "network": False,
    "approve": "always-ask",
}
GRANTING = ("allow", "allow_write", "allow_host")

# Lists that forbid add up, so that no layer can lift another's ban.
BANS = ("block", "disabled_tools", "protect")
_HARMLESS = (*BANS, "compact_at", "context_window", "vision", "stall_timeout")
_LIMITS = ("max_cost", "max_steps")
_PERMISSION_VARIABLES = tuple(
    f"KODIK_{key.upper()}" for key in (*BANS, *GRANTING, *NARROWEST, *_LIMITS, "check")
)


def needs_trust(key: str, value: Any, own: Mapping[str, Any]) -> bool:
    """Tell whether the setting goes beyond `own`, the settings in the user's profile."""
    if key in GRANTING:
        return not set(value) <= set(own.get(key, ()))
    if key in NARROWEST:
        return value not in (NARROWEST[key], own.get(key, getattr(Settings, key)))
    return key not in _HARMLESS


class Choice(NamedTuple):
    value: Any
    source: str


def workspace_config_file(root: Path) -> Path:
    return root / ".kodik" / "config.toml"


def permission_variables() -> dict[str, str]:
    return {name: os.environ[name] for name in _PERMISSION_VARIABLES if name in os.environ}


def narrowest_variables(sets: Sequence[Mapping[str, str]]) -> dict[str, str]:
    """Return `permission_variables` that allow nothing which one of `sets` would not."""
    merged = {}
    for name in {name for variables in sets for name in variables}:
        key = name.removeprefix("KODIK_").lower()
        values = [parse_setting(key, each[name], name) for each in sets if each.get(name)]
        if key in BANS:
            merged[name] = dumps([pattern for value in values for pattern in value])
        elif key in NARROWEST and NARROWEST[key] in values:
            merged[name] = str(NARROWEST[key])
        elif len({each.get(name) for each in sets}) == 1:
            merged[name] = sets[0][name]
        elif key in GRANTING:
            merged[name] = "[]"
        elif key in _LIMITS and values:
            merged[name] = str(min(values))
        elif key == "check" and values:
            merged[name] = joint_check(values)
    return merged


def environment_with(permissions: Mapping[str, str]) -> dict[str, str]:
    """Return this process's environment, with another's `permission_variables` for its own."""
    others = {name: text for name, text in os.environ.items() if name not in _PERMISSION_VARIABLES}
    return {**others, **permissions}


def load_settings(
    profile: Profile,
    root: Path | None,
    emit: Emit,
    variables: Mapping[str, str] = os.environ,
    trust: Trust | None = None,
) -> Settings:
    """Return the settings in force. `root` is the workspace whose file counts, if any does."""
    plain: dict[str, Any] = {}
    providers: dict[str, dict[str, Any]] = {}
    for key, choice in load_choices(profile, root, emit, variables, trust).items():
        match key.split("."):
            case [_, provider, name]:
                providers.setdefault(provider, {})[name] = choice.value
            case _:
                plain[key] = choice.value
    named = {name: ProviderSettings(**values) for name, values in providers.items()}
    return Settings(**plain, providers=named)


def load_choices(
    profile: Profile,
    root: Path | None,
    emit: Emit,
    variables: Mapping[str, str] = os.environ,
    trust: Trust | None = None,
) -> dict[str, Choice]:
    """Return each setting that was chosen, by dotted key. Whoever passes `trust` reports for it."""
    if root and not trust:
        with Trust(profile, root).reporting(emit) as trust:
            return load_choices(profile, root, emit, variables, trust)
    own = read_config(profile.config_file, emit)
    shared: dict[str, Any] = {}
    outer = {}
    if root and trust:
        if (path := workspace_config_file(root)) != profile.config_file:
            # Read once: the text that is judged must be the text that is used.
            written, shared = _read(path, emit)
            withheld = [key for key, value in shared.items() if needs_trust(key, value, own)]
            if withheld and not trust.admits(path, written, ", ".join(withheld)):
                shared = {key: value for key, value in shared.items() if key not in withheld}
        twins = Project(root).twins
        outer = bans_in(each for up in (root, *root.parents) for each in twins(up) if each != root)
    environment = {
        key: parse_setting(key, text, f"KODIK_{key.upper()}")
        for key in SETTING_TYPES
        if (text := variables.get(f"KODIK_{key.upper()}"))
    }
    choices: dict[str, Choice] = {}
    sources = ("profile", "workspace", "workspace", "environment")
    for source, layer in zip(sources, (own, outer, shared, environment), strict=True):
        for key, value in layer.items():
            if key in BANS and key in choices:
                value = tuple(dict.fromkeys((*choices[key].value, *value)))
            choices[key] = Choice(value, source)
    return choices


def bans_in(folders: Iterable[Path]) -> dict[str, tuple[str, ...]]:
    """Return the lists that forbid, from folders above or below a root. They need no trust."""
    bans: dict[str, tuple[str, ...]] = {}
    for folder in folders:
        values = read_config(workspace_config_file(folder), ignore)
        for key in values.keys() & BANS:
            bans[key] = (*bans.get(key, ()), *values[key])
    return bans


def read_config(path: Path, emit: Emit) -> dict[str, Any]:
    return _read(path, emit)[1]


def unknown_setting(key: str) -> str:
    table, dot, _ = key.rpartition(".")
    if is_table(table):
        return f"{table} is set and read as one table, such as '{{ NAME = VALUE }}'."
    names = PROVIDER_SETTING_TYPES if key.startswith("providers.") else SETTING_TYPES
    prefix = table + dot if names is PROVIDER_SETTING_TYPES else ""
    near = did_you_mean(key.removeprefix(prefix), names)
    return f"There is no setting {key!r}.{near}"


def _read(path: Path, emit: Emit) -> tuple[str, dict[str, Any]]:
    """Return the file's text and settings. One that cannot be read may hold a ban, so it fails."""
    if not os.path.lexists(path):
        return "", {}
    try:
        if not path.is_file():
            raise UsageError(f"{path} is not a file, so kodik cannot tell what it sets.")
        document = load_toml(text := read_text(path))
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}.") from None
    except ValueError as error:
        raise UsageError(f"{path} is not valid TOML: {error}.") from None
    values = {}
    for key, value in _flatten(document):
        if setting_type(key) is None:
            emit(Notice(f"{path}: {unknown_setting(key)}", "warning"))
        elif value != "":
            values[key] = parse_setting(key, value, str(path))
    if not all(map(str.isascii, values.get("block", ()))):
        decoded = decode_text(path.read_bytes())
        if not decoded or decoded.guessed or valid_unicode(decoded.text) != decoded.text:
            raise UsageError(
                f"{path} is not UTF-8, so kodik cannot tell what its block list means. "
                "Save the file as UTF-8."
            )
    return text, values


def _flatten(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in table.items():
        if isinstance(value, dict) and not is_table(prefix + name):
            yield from _flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value
