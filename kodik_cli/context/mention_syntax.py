"""How a mention is spelled, and which path or range it names. Tab loads this too."""

import os
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from kodik_cli.workspace.root import Workspace, as_stored

TERMINAL = "terminal:"
SESSION = "session:"
GIT = "git:"
LAST = "last"

_LONGEST = 4096
_MAX_PEELED = 12
_MAX_WORDS = 10
_LONGEST_RANGE = 80
_OPEN_END = 999_999_999
_NUMBER = r"\d{1,9}"
# Each has two groups: the first line, and the last if there is one. Columns are dropped.
_RANGES = (
    # GitHub's #L10C5-L20C8, VS Code's #10,5-20,8, and a compiler's :10:5-20:8 or :10.5-20.8
    rf"[#:]L?({_NUMBER})[C:.,]\d+[-–]L?({_NUMBER})[C:.,]\d+",
    rf"[#:]L?({_NUMBER})(?:[-–—]|\.\.)L?({_NUMBER})(?:C\d+)?",
    rf"[#:]L?({_NUMBER})(-)(?!\w)",
    # One line, perhaps with a column or a range of columns.
    rf"[#:]L?({_NUMBER})(?:[C:.]\d+(?:-\d+)?)?()",
    rf"#L?({_NUMBER}),\d+()",
    # Bitbucket, a PDF viewer, .NET and Python.
    rf"(?:#lines-|#page=|:line |, line )({_NUMBER})(?:[-:]({_NUMBER}))?",
    # tsc and MSVC. Only after an extension, since `@retry(3)` is a decorator.
    rf"""(?:(?<=\.\w)|(?<=\.\w\w)|(?<=\.\w{{3}})|(?<=\.\w{{4}})|(?<=["']))"""
    rf"\(({_NUMBER})(?:,\d+)?(?:[-,]({_NUMBER})(?:,\d+)?)?\)",
)
_RANGE = rf"(?i:(?:\?[\w=&%.-]{{1,40}}(?=#))?(?:{'|'.join(_RANGES)}))"
_OPENING_QUOTES = "\"'“‘«「`"
_QUOTED = "(?s)" + "|".join(
    [
        rf'"((?:[^"\\]|\\.){{1,{_LONGEST}}})"',
        *(rf"{a}([^{b}]{{1,{_LONGEST}}}){b}" for a, b in ("''", "“”", "‘’", "«»", "「」", "``")),
    ]
)
_TOKEN = rf"(?![,;]@)(?:\\ |:line (?=\d)|\S){{1,{_LONGEST}}}"
# Chinese, Japanese and Korean put no space between a name and the words around it.
_CJK_MARKS = "，。、；：！？（）【】「」『』《》〈〉"
_FENCE = r"^[ \t>]*(?P<fence>`{3,}(?=[^`\n]*$)|~{3,})"
_BEFORE_AT = rf"""[\s(\[{{<"'«“‘*,;—{_CJK_MARKS}]"""
_LANDMARK = rf"(?m){_FENCE}|(?P<ticks>`+)|(?:^|(?<={_BEFORE_AT})|(?P<glued>(?<=[^\0-\x7f])))@(?=\S)"
_PUNCTUATION = ".,;:!?)]}>\"'»”’*…—" + _CJK_MARKS
_CUT = (
    r"(?<![/.~\\])(?:[#,;?|—]|:(?![/\\])|\]\()"
    rf"|(?<![.~])[{_CJK_MARKS}]|(?<=[A-Za-z0-9)])[^\0-\x7f]"
)

# Windows puts direction marks around a path that is copied from a file's properties.
_INVISIBLE = "[\u200b\u200e\u200f\u202a-\u202e\ufeff]"
_FILE_URL = r"(?i)file:(?://localhost|//)?(?=/)|(?:vscode(?:-insiders)?|cursor|zed)://file(?=/)"
# Between double quotes, two backslashes have become one.
_WSL_SHARE = r"(?i)(?:file:)?/+wsl(?:\$|%24|\.localhost)/[^/]+|vscode-remote://wsl[^/]+"
_DRIVE = r"/?([A-Za-z]):/|/(?:cygdrive/)?([A-Za-z])/"
_FORGE_URL = r"https?://[^/]+/(?:[^/]+/)+?([^/]+)/(?:-/)?(?:blob|blame|tree|raw|src)/([^?]+)"
_MAX_BRANCH_PARTS = 4


class Reading(NamedTuple):
    """Holds one way to take the text after an `@`, which then ends at `end`."""

    name: str
    end: int
    start_line: int | None = None
    end_line: int | None = None


def next_at_sign(text: str, position: int) -> int | None:
    """Return the place of the next `@` that starts a word outside Markdown code."""
    landmarks = re.compile(_LANDMARK)
    while found := landmarks.search(text, position):
        position = found.end()
        if found["fence"]:
            closer = re.compile(rf"\n[ \t>]*{found['fence']}+[ \t\r]*(?=\n|\Z)|\Z")
        elif found["ticks"]:
            closer = re.compile(rf"(?<!`){found['ticks']}(?!`)|(?P<unclosed>\n\s*\n|\Z)")
        elif found["glued"] is None or is_wide(text[found.start() - 1]):
            return found.start()
        else:
            continue
        closing = closer.search(text, position)
        if closing and closing.lastgroup != "unclosed":
            position = closing.end()
    return None


def readings(text: str, start: int) -> Iterator[Reading]:
    """Yield what the text at `start` may name, longest first, peeling off a mark at a time."""
    if opens_quote(text[start : start + 1]) and (quoted := re.compile(_QUOTED).match(text, start)):
        name = unescape(quoted[1]) if quoted[1] else quoted[quoted.lastindex or 0]
        ranged = re.compile(_RANGE).match(text, quoted.end())
        yield Reading(name, (ranged or quoted).end(), *_lines(ranged))
    elif token := _token(text, start):
        yield from _peeled(token, start)


def cut_readings(text: str, start: int, token: str = "") -> Iterator[Reading]:
    """Yield names with more joined to them, as in `a.py::test`, `a.py:3:text` and `a.py，然后`."""
    token = token or _token(text, start)
    cuts = (mark.start() for mark in re.compile(_CUT).finditer(token, 1))
    # Punctuation or a symbol ends a name, and an accent or a space does not.
    ends = (at for at in cuts if is_wide(token[at]) or unicodedata.category(token[at])[0] in "PS")
    for end in reversed(list(islice(ends, _MAX_PEELED))):
        yield from whole_readings(token[:end], start)


def spaced_readings(text: str, start: int) -> Iterator[Reading]:
    """Yield unquoted names of several words, as a file manager copies them, longest first."""
    line = text[start : start + _LONGEST].partition("\n")[0]
    ends = [word.end() for word in islice(re.finditer(r"\S+", line), 1, _MAX_WORDS)]
    for end in reversed(ends):
        yield from _peeled(line[:end], start)
        yield from (r for r in cut_readings(text, start, line[:end]) if re.search(r"\s\S", r.name))


def whole_readings(token: str, start: int = 0) -> Iterator[Reading]:
    """Yield all of `token` as a name, then as a name with a range of lines."""
    end = start + len(token)
    yield Reading(token, end)
    if re.search(r"\d[-)]?\Z", token[-2:]):
        ranged = re.compile(rf"(?<=.){_RANGE}\Z").search(token, len(token) - _LONGEST_RANGE)
        if ranged:
            yield Reading(token[: ranged.start()], end, *_lines(ranged))


def opens_quote(character: str) -> bool:
    return character in tuple(_OPENING_QUOTES)


def is_wide(character: str) -> bool:
    """Tell whether this is a letter of Chinese, Japanese or Korean."""
    return character.isalpha() and unicodedata.east_asian_width(character) == "W"


def clause_end(text: str, start: int) -> int:
    """Return where a Chinese or Japanese mark ends the name at `start`, unless that is quoted."""
    mark = re.compile(f"[{_CJK_MARKS}]").search(text, start, start + _LONGEST)
    return mark.start() if mark and not opens_quote(text[start]) else len(text)


def _token(text: str, start: int) -> str:
    found = re.compile(_TOKEN).match(text, start)
    return found[0].partition(",@")[0].partition(";@")[0] if found else ""


def _peeled(token: str, start: int) -> Iterator[Reading]:
    yield from whole_readings(token, start)
    for _ in range(_MAX_PEELED):
        if token[-1] not in _PUNCTUATION and not token.endswith(("'s", "’s")):
            return
        token = token[: -2 if token[-1] == "s" else -1]
        # An ellipsis is not the parent folder.
        if set(token.removeprefix("~").split("/")) <= {"", ".", ".."}:
            return
        yield from whole_readings(token, start)


def unfinished_name(typed: str) -> str:
    """Unquote a name that is still being typed, and so may lack its closing quote."""
    if typed.startswith("'"):
        return typed[1:].removesuffix("'")
    return unescape(typed[1:].removesuffix('"')) if typed.startswith('"') else typed


def unescape(text: str) -> str:
    """Read what stands between double quotes as a shell reads it."""
    return re.sub(r'\\([\\"$`])', r"\1", text)


def looks_like_path(name: str) -> bool:
    """Tell `/src`, `../x` and `api.py`, which are paths, from `john` and `acme/widgets`."""
    begins = re.match(r"(?:~|\.\.?|[A-Za-z]:|file:)?[/\\].", name)
    return bool(begins or re.search(r"[^./]\.[A-Za-z]\w{0,4}\Z|./\Z", name[-7:]))


def quote(name: str) -> str:
    """Spell `name` so that it means the same in a message and on a shell's command line."""
    if re.fullmatch(r"[\w./~+=%@-]+", name):
        return name
    # No escape keeps an interactive shell from expanding `!` between double quotes.
    if "!" in name and "'" not in name:
        return f"'{name}'"
    return '"' + re.sub(r'([\\"$`])', r"\\\1", name) + '"'


def _lines(ranged: re.Match[str] | None) -> tuple[int | None, int | None]:
    if ranged is None:
        return None, None
    numbers = [group for group in ranged.groups() if group]
    return int(numbers[0]), _OPEN_END if numbers[-1] == "-" else int(numbers[-1])


def spellings(name: str) -> list[str]:
    """Return the name as it stands, then without the escapes, URL or drive that it came with."""
    plain = re.sub(_INVISIBLE, "", name)
    forms = [name, plain]
    if "\\" in plain:
        forms += [_without_octals(plain), re.sub(r"\\(.)", r"\1", plain)]
        plain = re.sub(r"\\+", "/", plain.replace("\\ ", " "))
    if prefix := re.match(_WSL_SHARE, plain) or re.match(_FILE_URL, plain):
        plain = plain[prefix.end() :]
    plain = re.sub(r"^\$(?:HOME|\{HOME\})/", "~/", plain)
    for form in (plain, unquote(plain, errors="surrogateescape")):
        forms.append(form)
        if drive := re.match(_DRIVE, form):
            forms.append(f"/mnt/{(drive[1] or drive[2]).lower()}/{form[drive.end() :]}")
    # A diff's header names the two sides of a file so.
    forms += [form[2:] for form in forms if form.startswith(("a/", "b/"))]
    return [form for form in dict.fromkeys(forms) if form and "\0" not in form]


def forge_paths(name: str, root: Path) -> Iterator[str]:
    """Yield what a link to this repository on GitHub, GitLab, Bitbucket or Gitea may name in it."""
    link = re.fullmatch(_FORGE_URL, name)
    if not link or not _is_this_repository(link[1], root):
        return
    parts = unquote(link[2]).replace("\0", "").split("/")
    if ".." in parts:
        return
    # Nothing marks where a branch such as `fix/retry` ends.
    is_one_part = re.fullmatch(r"[0-9a-f]{7,64}|main|master|HEAD", parts[0])
    for count in range(1, 2 if is_one_part else _MAX_BRANCH_PARTS + 1):
        if path := "/".join(filter(None, parts[count:])):
            yield path


def _is_this_repository(name: str, root: Path) -> bool:
    if name.lower() == root.name.lower():
        return True
    from kodik_cli.workspace.git.query import query_git

    remotes = os.fsdecode(query_git(root, "config", "--get-regexp", r"^remote\..*\.url$") or b"")
    return bool(re.search(rf"(?im)[/:]{re.escape(name)}(?:\.git)?/?$", remotes))


def _without_octals(name: str) -> str:
    """Decode git's spelling of the bytes beyond ASCII, as in `\\321\\217`."""
    return re.sub(
        r"(?:\\[23][0-7]{2})+",
        lambda run: os.fsdecode(bytes(int(digits, 8) for digits in run[0].split("\\")[1:])),
        name,
    )


def places(name: str, cwd: Path, root: Path) -> list[Path]:
    """Return where `name` may be, in the order of looking."""
    found = []
    for form in spellings(name) or [name]:
        if form.startswith("~") and form.partition("/")[0].isprintable():
            found.append(cwd / os.path.expanduser(form))
        is_rooted = form.startswith("/")
        found += (root / form.lstrip("/"), Path(form)) if is_rooted else (cwd / form, root / form)
    return found + [root / path for path in forge_paths(name, root)]


def locate(name: str, cwd: Path, root: Path, scratch: Path | None = None) -> Path | None:
    """Return the first place that holds a regular file or a folder. Its links are not followed."""
    found = places(name, cwd, root)
    if scratch and name.startswith("/tmp/") and "\0" not in name:
        # Its place in the session's /tmp counts, unless a command has linked it to elsewhere.
        real = Path(os.path.realpath(scratch / name.removeprefix("/tmp/")))
        found += [real] if Path(os.path.realpath(scratch)) in real.parents else []
    for path in map(as_stored, found):
        if os.path.isdir(path) or (os.path.isfile(path) and not name.endswith("/")):
            return path
    return None


def locate_given(given: str, cwd: Path, root: Path) -> tuple[Path, int | None, int | None] | None:
    """Return an option's path and lines. It starts at the current directory, and may be a pipe."""
    # Windows copies a path with its quotes, and an `@` is an easy slip.
    for text in filter(None, (given, given.strip().removeprefix("@").strip("\"'"))):
        for name, _, first, last in whole_readings(text):
            found = [cwd / form for form in spellings(name)]
            found += [cwd / os.path.expanduser(form) for form in spellings(name) if form[0] == "~"]
            for place in found + [root / path for path in forge_paths(name, root)]:
                if os.path.exists(path := as_stored(place)):
                    return path, first, last
    return None


def at_paths(
    text: str, bases: Sequence[Path], exists: Callable[[Path], bool]
) -> Iterator[tuple[Reading, Path | None, bool]]:
    """Yield each `@word` outside code, the path that it names, and whether it is a whole line."""
    position = 0
    while (at := next_at_sign(text, position)) is not None:
        position = at + 1
        if options := [each for each in readings(text, position) if each.name.isprintable()]:
            paths = ((o, as_stored(b / os.path.expanduser(o.name))) for o in options for b in bases)
            reading, path = next((pair for pair in paths if exists(pair[1])), (options[-1], None))
            after = text[options[0].end : options[0].end + 2].partition("\n")[0]
            yield reading, path, text[at - 1 : at] in ("", "\n") and not after.strip()


def children(workspace: Workspace, folder: Path, prefix: str = "") -> Iterator[str]:
    """Yield the names in a folder that start with the folded `prefix`. Folders end in "/"."""
    try:
        names = sorted(name for name in os.listdir(folder) if fold(name).startswith(prefix))
    except (OSError, ValueError):
        return
    for name in names:
        if name != ".git" and not workspace.is_denied(folder / name):
            yield name + ("/" if os.path.isdir(folder / name) else "")


def fold(text: str) -> str:
    """Return the form in which names are compared while they are being typed."""
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFC", text).lower().replace("ё", "е")
