"""Putting a line of the list in place of `{}`, so that it stays text wherever it lands."""

import re
import shlex

from kodik_cli.context.mention_syntax import next_at_sign, quote

HOLE = "{}"
# An `@` with a path around the hole, with quotes or without.
_MENTION = r"""(?<![^\s(\[])@(?:(["'])([^"'\n]*\{\}[^"'\n]*)\1|([\w./~-]*\{\}(?:[\w./-]*\w)?))"""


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
