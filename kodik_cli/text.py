"""Keeping outside text harmless: in requests, in the database and on a terminal."""

import re
from collections.abc import Iterable
from unicodedata import normalize

# Compiled on first use, since such wide classes take a millisecond.
_CONTROLS = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
_SURROGATES = "[\ud800-\udfff]"


def valid_unicode(text: str) -> str:
    """Replace what came from bytes that were not UTF-8: servers and SQLite refuse it."""
    return text if text.isascii() else re.sub(_SURROGATES, "\ufffd", text)


def printable(text: str) -> str:
    """Spell control codes out. It goes by character, so a sequence split in two is safe too."""
    if text.replace("\n", "").isprintable():
        return text
    return re.sub(_CONTROLS, lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, width: int = 80) -> str:
    line = " ".join(text[: width * 20].split())
    return line if len(line) <= width else line[: width - 1] + "…"


def fold_text(text: str) -> str:
    """Equal for texts that differ only in case, spacing or the dots of ё. Titles are stored so."""
    return " ".join(normalize("NFC", text).casefold().replace("ё", "е").split())


def fence(text: str, label: str = "") -> str:
    """A Markdown code block that `text` cannot close."""
    ticks = "`" * max([3, *(len(run) + 1 for run in re.findall("`{3,}", text))])
    body = text.removesuffix("\n")
    return f"{ticks}{label}\n{body}\n{ticks}"


def head(text: str, size: int) -> str:
    """The first `size` bytes of the text as UTF-8, in whole characters."""
    return text[:size].encode("utf-8", "replace")[:size].decode("utf-8", "ignore")


def tail(text: str, size: int) -> str:
    """The last `size` bytes of the text as UTF-8, in whole characters."""
    return text[-size:].encode("utf-8", "replace")[-size:].decode("utf-8", "ignore")


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def some_of(paths: Iterable[str], most: int = 10) -> str:
    names = list(paths)
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def byte_size(size: float) -> str:
    for unit in ("B", "kB", "MB"):
        if size < 1000:
            return f"{size:.{0 if unit == 'B' or size >= 100 else 1}f} {unit}"
        size /= 1000
    return f"{size:.1f} GB"


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to an error, or nothing when no choice is near."""
    from rapidfuzz import fuzz, process

    # A short word is partly like almost anything, so it has to come nearer.
    cutoff = 65 if len(word) > 5 else 72
    near = process.extract(
        valid_unicode(word), list(choices), scorer=fuzz.WRatio, score_cutoff=cutoff
    )
    best = [choice for choice, score, _ in near[:3] if score >= near[0][1] - 5]
    return f" Did you mean {' or '.join(best)}?" if best else ""
