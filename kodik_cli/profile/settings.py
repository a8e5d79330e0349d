"""The settings that exist, and the values that each takes."""

import math
import re
from dataclasses import field, fields
from types import NoneType
from typing import Any, Literal, get_args, get_origin

from kodik_cli.codec import TooDeepError, load_json, load_toml
from kodik_cli.errors import UsageError
from kodik_cli.options import DEFAULT_STEPS, Effort
from kodik_cli.values import value

Api = Literal["chat", "responses", "messages", "ollama"]

_WANTED = {
    "compact_at": "a number from 0.1 to 0.95",
    "headers": 'a table of header names and one-line ASCII values, such as { X-Team = "core" }',
    "body": "a table of values that JSON and TOML both have, such as { top_k = 20 }",
    "price": "dollars a million tokens, such as { input = 3, output = 15, cached = 0.3 }",
}
# kodik cannot do without its own values for these.
_RESERVED = {
    "headers": {"content-length", "transfer-encoding"},
    "body": {"messages", "input", "stream", "tools"},
}


@value
class ProviderSettings:
    """Holds a `[providers.NAME]` table. What it leaves out comes from the preset of that name."""

    base_url: str | None = None
    api_key: str | None = field(default=None, repr=False)
    api_key_env: str | None = None
    api_key_command: str | None = None
    api_key_keyring: str | None = None
    api: Api | None = None
    api_version: str | None = None
    context_window: int | None = None
    max_output_tokens: int | None = None
    vision: bool | None = None
    headers: dict[str, str] | None = field(default=None, repr=False)
    body: dict[str, Any] | None = None
    price: dict[str, float] | None = None


@value
class Settings:
    model: str | None = None
    base_url: str | None = None
    api_key: str | None = field(default=None, repr=False)
    api: Api = "chat"
    context_window: int | None = None
    max_output_tokens: int | None = None
    reasoning: Effort | None = None
    vision: bool | None = None
    vision_model: str | None = None
    vision_fallback_model: str | None = None
    embedding_model: str | None = None
    stall_timeout: float = 300
    compact_at: float = 0.7
    memory: bool = True
    other_agents: bool = True
    checkpoints: bool = True
    sandbox: bool = True
    approve: Literal["auto", "always-ask"] = "auto"
    allow: tuple[str, ...] = ()
    allow_write: tuple[str, ...] = ()
    allow_host: tuple[str, ...] = ()
    network: bool = False
    check: str | None = None
    report: tuple[str, ...] = ()
    setup: str | None = None
    protect: tuple[str, ...] = ()
    max_cost: float | None = None
    max_steps: int = DEFAULT_STEPS
    block: tuple[str, ...] = ()
    disabled_tools: tuple[str, ...] = ()
    lint_command: str | None = None
    providers: dict[str, ProviderSettings] = field(default_factory=dict)


SETTING_TYPES: dict[str, Any] = {f.name: f.type for f in fields(Settings) if f.name != "providers"}
PROVIDER_SETTING_TYPES: dict[str, Any] = {f.name: f.type for f in fields(ProviderSettings)}
BOOLEANS = {"true": True, "1": True, "yes": True, "on": True}
BOOLEANS |= {"false": False, "0": False, "no": False, "off": False}


def setting_type(key: str) -> Any:
    """Return the type of `name` or `providers.NAME.name`, or None for no such setting."""
    match key.split("."):
        case [name]:
            kind = SETTING_TYPES.get(name)
        case ["providers", provider, name] if provider:
            kind = PROVIDER_SETTING_TYPES.get(name)
        case _:
            return None
    return get_args(kind)[0] if NoneType in get_args(kind) else kind


def is_table(key: str) -> bool:
    return get_origin(setting_type(key)) is dict


def parse_setting(key: str, value: object, source: str) -> Any:
    """Check a value from TOML, or read one that was given as text."""
    kind, name = setting_type(key), key.rpartition(".")[2]
    try:
        parsed = _parse(kind, value)
        if not _is_valid(name, parsed):
            raise ValueError
    except TooDeepError as error:
        raise UsageError(f"{source}: {key} cannot be read: {error}.") from None
    except (ValueError, KeyError):
        wanted = _WANTED.get(name) or _describe(kind)
        # A header may hold a key too.
        given = "" if name == "api_key" or is_table(key) else f", not {value!r}"
        raise UsageError(f"{source}: {key} takes {wanted}{given}.") from None
    for member in parsed if name in _RESERVED else ():
        if member.lower() in _RESERVED[name]:
            raise UsageError(f"{source}: {key} cannot set {member}, which kodik writes itself.")
    return parsed


def _parse(kind: Any, value: object) -> Any:
    if kind is bool:
        return BOOLEANS[str(value).strip().lower()]
    if kind in (int, float):
        number = kind(str(value))
        if 0 < number < float("inf"):
            return number
    elif get_origin(kind) is tuple:
        if isinstance(value, str) and not value.lstrip().startswith("["):
            return tuple(item.strip() for item in value.split(",") if item.strip())
        if isinstance(items := _load(value), list) and all(isinstance(item, str) for item in items):
            return tuple(items)
    elif get_origin(kind) is dict:
        if isinstance(table := _load(value), dict):
            return table
    elif isinstance(value, str) and (kind is str or value.strip() in get_args(kind)):
        return value.strip()
    raise ValueError


def _load(value: object) -> object:
    """Read a list or a table that was given as JSON or TOML text."""
    if not isinstance(value, str):
        return value
    try:
        return load_json(value)
    except ValueError:
        return load_toml(f"value = {value.strip()}")["value"]


def _describe(kind: Any) -> str:
    if get_origin(kind) is Literal:
        return " or ".join(get_args(kind))
    plain = {bool: "true or false", int: "a whole number above 0", float: "a number above 0"}
    return "text" if kind is str else plain.get(kind, 'a list such as ["a", "b"]')


def _is_valid(name: str, value: Any) -> bool:
    """Tell whether a value of the right type also is what `_WANTED` says."""
    if name == "compact_at":
        return bool(0.1 <= value <= 0.95)
    if name == "headers":
        is_text = all(isinstance(t, str) and re.fullmatch("[ -~]*", t) for t in value.values())
        return is_text and all(re.fullmatch(r"(?a)[\w!#$%&'*+.^`|~-]+", key) for key in value)
    if name == "price":
        is_whole = {"input", "output"} <= value.keys() <= {"input", "output", "cached"}
        return is_whole and all(type(n) in (int, float) and 0 <= n < 1e9 for n in value.values())
    return name != "body" or _is_portable(value)


def _is_portable(value: object) -> bool:
    """Tell whether both formats can hold it: TOML has no null, and JSON no dates or infinity."""
    if isinstance(value, dict | list):
        return all(map(_is_portable, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value))
