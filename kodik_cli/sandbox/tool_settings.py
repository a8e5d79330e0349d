"""The user's settings for git and the package managers, and copies of them without their tokens."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from kodik_cli.git import text_of

XDG_FOLDERS = {
    "~/.config": "XDG_CONFIG_HOME",
    "~/.cache": "XDG_CACHE_HOME",
    "~/.local/share": "XDG_DATA_HOME",
    "~/.local/state": "XDG_STATE_HOME",
}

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
_USER_IN_URL = re.compile(r"(?<=://)(?<!ssh://)(?!\$\{)[^/\s\"'<>]+@")
_GIT_SECRET = re.compile(
    r"(?im)^[ \t#;]*[\w-]*(token|pass|password|secret|extraheader)[ \t]*=.*\n?"
)
# The settings that name a file or a folder which git reads. `path` is an include.
_GIT_PATH = re.compile(
    r"""(?imx) (?:^|\]) [ \t]*
    (path | hookspath | template(?:dir)? | sslcainfo
        | (?:excludes|attributes|ignorerevs|allowedsigners|order)file)
    [ \t]*=[ \t]* (?: "([^"\n]*)" | ([^\n\#;]*) )"""
)
# In any other section, `path` names a program or a submodule.
_OTHER_PATHS = re.compile(
    r"(?ims)(^[ \t]*\[(?!include)(?:(?!^[ \t]*\[).)*?)(?<![\w-])path(?=[ \t]*=)"
)

_without_lines = partial(_SECRET_LINE.sub, "")
_without_fields = partial(_SECRET_FIELD.sub, r'\1\2""')
_without_git_secrets = partial(_GIT_SECRET.sub, "")
_without_elements = partial(_SECRET_ELEMENT.sub, "")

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
    ("~/.config/pypoetry/config.toml", _without_fields, ""),
    ("~/.condarc", partial(re.sub, r"/t/[\w-]+(?=/)", ""), ""),
    ("~/.cargo/config.toml", _without_fields, ""),
    ("~/.m2/settings.xml", _without_elements, ""),
    ("~/.gradle/gradle.properties", _without_lines, ""),
)


class CleanCopy(NamedTuple):
    original: Path
    copy: Path
    variable: str


def located(place: str, variable: str = "") -> Path:
    """Return where the variable points, or else the usual place, as the XDG variables move it."""
    for folder, name in XDG_FOLDERS.items():
        if f"{place}/".startswith(f"{folder}/"):
            place = (os.environ.get(name) or folder) + place.removeprefix(folder)
    moved = variable and (os.environ.get(variable) or os.environ.get(variable.upper()))
    return Path(os.path.expanduser(moved or place))


def settings_files() -> list[Path]:
    return [located(place, variable) for place, _, variable in _FILES]


def git_paths(repositories: Iterable[Path] = ()) -> Iterator[tuple[str, Path]]:
    """Yield git's files of settings and the paths that they name, each after its setting."""
    files = [located("~/.gitconfig", "GIT_CONFIG_GLOBAL"), located("~/.config/git/config")]
    files += (folder / "config" for folder in repositories)
    for file in files:
        yield "path", file
        for setting, quoted, bare in _GIT_PATH.findall(_OTHER_PATHS.sub(r"\1", text_of(file))):
            path = Path(os.path.expanduser((quoted or bare).strip().replace("\0", "")))
            if setting.lower() != "path":
                yield setting.lower(), path
            # A file may include itself by ever longer paths.
            elif len(files) < 100 and (path := file.parent / path).is_file():
                files.append(path)


def clean_copies(folder: Path) -> list[CleanCopy]:
    """Write the user's settings to `folder` without their tokens, where a copy is needed."""
    copies: dict[Path, CleanCopy] = {}
    gits = [str(path) for setting, path in git_paths() if setting == "path"]
    for place, clean, variable in _FILES + tuple((one, _without_git_secrets, "") for one in gits):
        file = located(place, variable)
        if not os.path.isfile(file) or not os.access(file, os.R_OK):
            continue
        text = file.read_text("utf-8-sig", "surrogateescape")
        # In UTF-16 no token would be recognised, and the tools cannot read it either.
        cleaned = "" if "\0" in text else _USER_IN_URL.sub("", clean(text))
        if cleaned != text and (original := file.resolve()) not in copies:
            copy = folder / f"{len(copies)}-{original.name}"
            folder.mkdir(exist_ok=True)
            copy.write_text(cleaned, "utf-8", "surrogateescape")
            copies[original] = CleanCopy(original, copy, variable)
    return list(copies.values())
