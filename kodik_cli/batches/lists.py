"""A list of tasks: read as people save it, and filled into `{}` so that a line stays text."""

import os
import re
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

from kodik_cli.codec import load_json
from kodik_cli.context.mention_syntax import next_at_sign, quote
from kodik_cli.encoding import MARKS, decode_text
from kodik_cli.errors import UsageError
from kodik_cli.git import unquote_name
from kodik_cli.profile.blobs import digest_of
from kodik_cli.text import did_you_mean, one_line
from kodik_cli.workspace.patterns import composed

MAX_BYTES = 16 * 1024**2
MAX_TASKS = 20_000
_LONGEST_ID = 60
# What git takes as a part of a branch's name.
_ID = r"(?!.*\.\.)\w[\w./-]*(?<![./])(?<!\.lock)"
# A blank line, a comment, or the fence of a list that was pasted from Markdown.
_NO_TASK = r"$|(#+|//)(\s|$)|```\w*$"
HOLE = "{}"
# An `@` with a path around the hole, with quotes or without.
_MENTION = r"""(?<![^\s(\[])@(?:(["'])([^"'\n]*\{\}[^"'\n]*)\1|([\w./~-]*\{\}(?:[\w./-]*\w)?))"""


class Entry(NamedTuple):
    # Where it stands in the list, for an error.
    place: str
    text: str
    id: str = ""
    needs: tuple[str, ...] = ()
    # Its own options, by their names in the list.
    options: tuple[tuple[str, Any], ...] = ()


def read_list(data: bytes, *, is_text: bool, has_paths: bool) -> list[Entry]:
    """Return the tasks with their ids. With `is_text`, no line is read as JSON."""
    if len(data) > MAX_BYTES:
        raise UsageError(f"The list is over {MAX_BYTES >> 20} MiB. Split it.")
    rows = _rows(data, is_text=is_text)
    if len(rows) > MAX_TASKS:
        raise UsageError(f"A batch takes {MAX_TASKS:,} tasks at most, not {len(rows):,}.")
    entries = list(_with_ids([_entry(*row, has_paths) for row in rows]))
    _check_needs(entries)
    return entries


def shard_of(entries: Sequence[Entry], number: int, count: int) -> list[Entry]:
    """Deal the tasks out in turn. Those that need one another stay together."""
    leaders = {entry.id: entry.id for entry in entries}

    def leader(name: str) -> str:
        while leaders[name] != name:
            leaders[name] = leaders[leaders[name]]
            name = leaders[name]
        return name

    for entry in entries:
        for need in entry.needs:
            leaders[leader(entry.id)] = leader(need)
    dealt = set(list(dict.fromkeys(map(leader, leaders)))[number - 1 :: count])
    return [entry for entry in entries if leader(entry.id) in dealt]


def _rows(data: bytes, *, is_text: bool) -> list[tuple[str, Any]]:
    """Return each task's place, with its text or its parsed JSON."""
    is_wide = data.startswith(tuple(mark for name, mark in MARKS.items() if name != "utf-8"))
    if b"\0" in data and not is_wide and _is_separated(data):
        parts = os.fsdecode(data.removeprefix(MARKS["utf-8"]).removesuffix(b"\0\n")).split("\0")
        rows = [(f"Task {number}", part) for number, part in enumerate(parts, 1) if part.strip()]
    elif decoded := decode_text(data):
        with suppress(ValueError):
            if not is_text and isinstance(whole := load_json(decoded.text), list | dict):
                members = whole if isinstance(whole, list) else [whole]
                return [(f"Task {number}", each) for number, each in enumerate(members, 1)]
        lines = enumerate(map(str.strip, re.split("\r\n?|\n", decoded.text)), 1)
        rows = [(f"Line {n}", line) for n, line in lines if not re.match(_NO_TASK, line)]
    else:
        raise UsageError("The list is not text.")
    return rows if is_text else [(place, _parsed(place, text)) for place, text in rows]


def _is_separated(data: bytes) -> bool:
    """Tell NUL-separated text from UTF-16 with no mark, and from a binary file."""
    is_every_other = data.count(0) * 2 >= len(data) and b"\n" in data
    return not is_every_other and not re.search(b"[\x01-\x06\x0e-\x1a]", data)


def _parsed(place: str, text: str) -> Any:
    if not re.match(r"\{|\[\s*(\{|$)", text):
        return text
    try:
        return load_json(text)
    except ValueError as error:
        cause = getattr(error, "msg", error)
        raise UsageError(f"{place} of the list is not valid JSON: {cause}.") from None


def _entry(place: str, row: Any, has_paths: bool) -> Entry:
    if isinstance(row, str) and row.strip() and "\0" not in row:
        return Entry(place, _as_path(row) if has_paths else row)
    options = dict(row) if isinstance(row, dict) else {}
    text, name, needs = options.pop("message", ""), options.pop("id", ""), options.pop("needs", [])
    if not (isinstance(text, str) and text.strip() and "\0" not in text):
        raise UsageError(f'{place} of the list needs a "message" with the text of the task.')
    names = [name, *(needs if isinstance(needs, list) else [needs])]
    if any(type(each) not in (str, int) for each in names):
        raise UsageError(f'{place} of the list needs an id in "id", and a list of ids in "needs".')
    name, *needs = map(str, names)
    if name and not (len(name) <= _LONGEST_ID and re.fullmatch(_ID, name)):
        raise UsageError(
            f"{place} of the list has the id {one_line(name)!r}. An id takes up to {_LONGEST_ID} "
            "letters, digits, dots, dashes and slashes, as the name of a branch does."
        )
    return Entry(place, text, name, tuple(dict.fromkeys(needs)), tuple(options.items()))


def _as_path(line: str) -> str:
    """Return the line so that no program takes a file's name for an option."""
    # git quotes a path that is not ASCII, as in "\321\217.py".
    if re.fullmatch(r'"(?=.*\\)(?:[ !#-\[\]-~]|\\[tn"\\]|\\[1-3][0-7]{2})+"', line):
        line = unquote_name(line)
    return f"./{line}" if line.startswith("-") and os.path.lexists(line) else line


def _with_ids(entries: list[Entry]) -> Iterator[Entry]:
    """An id comes from the task's text, so that it stays when lines are added or moved."""
    taken: set[str] = set()
    for entry in entries:
        if entry.id in taken:
            raise UsageError(f"{entry.place} of the list repeats the id {entry.id}.")
        taken |= {entry.id} - {""}
    repeats: Counter[str] = Counter()
    for entry in entries:
        repeats[entry.text] += not entry.id
        name = entry.id or slug(composed(entry.text))
        if not entry.id and name in taken:
            name += "-" + digest_of(os.fsencode(f"{repeats[entry.text]} {entry.text}"))[:8]
        taken.add(name)
        yield entry._replace(id=name)


def slug(text: str) -> str:
    """Return a short name that will do for a file and for a branch."""
    name = re.sub(r"(?:[^\w.]|\.(?!\w)|\.(?=lock\b))+", "-", text).strip("-.")
    if name and len(name) <= _LONGEST_ID - 10:
        return name
    start = name[: _LONGEST_ID - 20].strip("-.") or "task"
    return f"{start}-{digest_of(os.fsencode(text))[:8]}"


def _check_needs(entries: list[Entry]) -> None:
    graph = {entry.id: entry.needs for entry in entries}
    for entry in entries:
        for need in entry.needs:
            if need not in graph:
                raise UsageError(
                    f"{entry.place} of the list needs {one_line(need)!r}, and no task has that "
                    f"id.{did_you_mean(need, graph)}"
                )
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        circle = one_line(", ".join(error.args[1][1:]), 300)
        raise UsageError(f"These tasks need one another, so none can begin: {circle}.") from None


def fill_message(template: str, line: str) -> str:
    """In a mention the line is one path. Anywhere else it mentions nothing, and is no command."""

    def fill(found: re.Match[str]) -> str:
        if found[0] != HOLE:
            path = (found[2] or found[3]).replace(HOLE, line)
            return f"@{quote(path)}"
        is_command = found.start() == 0 and line.startswith("/")
        if not is_command and next_at_sign(line.replace("`", " ").replace("~", " "), 0) is None:
            return line
        ticks = "`" * (max(map(len, re.findall("`+", line)), default=0) + 1)
        # A blank line would end the span of code.
        return f"{ticks} {' '.join(line.splitlines())} {ticks}"

    return re.sub(rf"{_MENTION}|\{{\}}", fill, template)


def fill_command(template: str, line: str) -> str:
    """Keep the line one word of a shell's command, also where the hole stands between quotes."""
    opened: list[str] = []

    def fill(found: re.Match[str]) -> str:
        mark, inside = found[0], opened[-1] if opened else ""
        if mark == HOLE:
            closer = inside.strip("(")
            return f"{closer}{shlex.quote(line)}{closer}"
        if mark[0] == "\\":
            # Between single quotes, a backslash escapes nothing.
            mark = mark[1] if inside == "'" else ""
        if mark and mark == inside.replace("(", ")"):
            opened.pop()
        elif (mark == "$(" and inside != "'") or (mark in ("'", '"', "(") and inside in ("", "(")):
            opened.append(mark[-1])
        return found[0]

    return re.sub(r"""\{\}|\\[^{]|\$\(|['"()]""", fill, template)


def fill_glob(template: str, line: str) -> str:
    return template.replace(HOLE, re.sub(r"([\\*?\[\]!# ])", r"\\\1", line))
