"""Copies of the user's settings for package managers, with the tokens taken out."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

_SECRET_KEY = r"(?:auth|token|password|passwd|passphrase|secret|ident|otp|key)"
# It may be commented out. `always-auth` is a switch, and `${NAME}` only refers to a secret.
_SECRET_LINE = re.compile(
    rf"""(?imx) ^[ \t#;]* (?!always-auth|npmAlwaysAuth) [^\s=]*? {_SECRET_KEY} ["']?
    (?: [ \t]*= | :[ \t] | [ \t]+(?=") ) (?! [ \t]*["']?\$\{{\w+\??\}}["']?[ \t]*$ ) .* \n?"""
)
_SECRET_FIELD = re.compile(r"""(?i)\b(token|password)(\s*=\s*)(["'])(?!\$).*?\3""")
_SECRET_ELEMENT = re.compile(
    r"(?s)<(password|passphrase|httpHeaders|[\w.-]*(?i:token|secret|password))>(?!\$\{).*?</\1>"
)
_USER_IN_URL = re.compile(r"(?<=://)(?!\$\{)[^/\s\"'<>]+@")


def _without_lines(text: str) -> str:
    return _USER_IN_URL.sub("", _SECRET_LINE.sub("", text))


def _without_fields(text: str) -> str:
    return _USER_IN_URL.sub("", _SECRET_FIELD.sub(r'\1\2""', text))


def _without_elements(text: str) -> str:
    return _USER_IN_URL.sub("", _SECRET_ELEMENT.sub("", text))


# Each file, what cleans it, and the variable that can point its tool at a copy.
_FILES: tuple[tuple[str, Callable[[str], str], str], ...] = (
    ("~/.npmrc", _without_lines, "npm_config_userconfig"),
    ("~/.config/pnpm/rc", _without_lines, ""),
    ("~/.yarnrc", _without_lines, ""),
    ("~/.yarnrc.yml", _without_lines, ""),
    ("~/.bunfig.toml", _without_fields, ""),
    ("~/.config/pip/pip.conf", _without_lines, "PIP_CONFIG_FILE"),
    ("~/.pip/pip.conf", _without_lines, "PIP_CONFIG_FILE"),
    ("~/.config/uv/uv.toml", _without_fields, ""),
    ("~/.cargo/config.toml", _without_fields, ""),
    ("~/.m2/settings.xml", _without_elements, ""),
    ("~/.gradle/gradle.properties", _without_lines, ""),
)


class CleanCopy(NamedTuple):
    original: Path
    copy: Path
    variable: str


def clean_copies(folder: Path) -> list[CleanCopy]:
    """Write them to `folder`. A file with no token needs none, unless it is hidden whole."""
    copies: dict[Path, CleanCopy] = {}
    for place, clean, variable in _FILES:
        original = Path(os.path.realpath(_locate(place, variable)))
        if original in copies or not original.is_file() or not os.access(original, os.R_OK):
            continue
        text = original.read_text("utf-8-sig", "surrogateescape")
        # In UTF-16 no token would be recognised, and the tools cannot read it either.
        cleaned = "" if "\0" in text else clean(text)
        if cleaned != text or place == "~/.npmrc":
            copy = folder / f"{len(copies)}-{original.name}"
            folder.mkdir(exist_ok=True)
            copy.write_text(cleaned, "utf-8", "surrogateescape")
            copies[original] = CleanCopy(original, copy, variable)
    return list(copies.values())


def _locate(place: str, variable: str) -> str:
    if config := os.environ.get("XDG_CONFIG_HOME"):
        place = place.replace("~/.config", config)
    return os.path.expanduser(os.environ.get(variable) or os.environ.get(variable.upper()) or place)
