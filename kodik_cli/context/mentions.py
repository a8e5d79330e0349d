"""Finding the mentions in a message. A mention names something that exists; the rest is text."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from functools import cache, cached_property, partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from kodik_cli.context import mention_syntax as syntax
from kodik_cli.context.mention_syntax import GIT, LAST, SESSION, TERMINAL, Reading, quote, readings
from kodik_cli.errors import KodikError, NotFoundError, UsageError
from kodik_cli.messages import Attachment, Draft
from kodik_cli.profile.database import Database
from kodik_cli.profile.paths import Profile
from kodik_cli.sessions.store import match_session
from kodik_cli.terminals.store import list_terminals
from kodik_cli.workspace.root import Workspace, as_stored


class PathMention(NamedTuple):
    # As it was spelled: `.kodikignore` judges a link's own name too.
    path: Path
    start_line: int | None = None
    end_line: int | None = None


class Miss(NamedTuple):
    """What seems to be meant as a mention, and names nothing."""

    text: str
    name: str
    # An argument that is only a mention cannot be taken for prose.
    alone: bool


class OutputMention(NamedTuple):
    """`@git:REVISION`, `@last`, or `@terminal` with no name."""

    # With ever less of the punctuation after it: only git can tell where a revision ends.
    names: tuple[str, ...]
    alone: bool


# A session that cannot be told is its error, for the caller to raise.
Found = PathMention | OutputMention | Attachment | Miss | KodikError


class MentionParser:
    def __init__(
        self, cwd: Path, workspace: Workspace, profile: Profile, scratch: Path | None = None
    ) -> None:
        """`scratch` is what /tmp means to the session that the message goes to."""
        self._root, self._profile = workspace.root, profile
        self._places = partial(syntax.places, cwd=cwd, root=workspace.root)
        self._locate = cache(partial(syntax.locate, cwd=cwd, root=workspace.root, scratch=scratch))
        self._starts_spaced_name = cache(self._find_spaced_name)

    def parse(self, words: Sequence[str], prose: str = "") -> tuple[str, list[Found]]:
        """The message, which parses to the same mentions again, and what is in it."""
        spelled = [self._requote(word) if word.startswith("@") else word for word in words]
        word_ends, start = {}, 0
        for word in spelled:
            word_ends[start] = start + len(word)
            start += len(word) + 1
        text = "\n\n".join(filter(None, (" ".join(spelled), prose)))
        found: list[Found] = []
        position = 0
        while (at := syntax.next_at_sign(text, position)) is not None:
            item, position = self._read(text, at, word_ends.get(at))
            found += [item] if item else []
        return text, found

    def _read(self, text: str, at: int, word_end: int | None) -> tuple[Found | None, int]:
        """What the `@` at `at` starts, and where to go on from."""
        if text.startswith(TERMINAL, at + 1):
            start = at + 1 + len(TERMINAL)
            if named := self._known_terminal(text, start) or _plainest(text, start):
                return Attachment("terminal", named.name), named.end
            return OutputMention(("terminal",), start == word_end), start
        if text.startswith(SESSION, at + 1):
            named = _plainest(text, start := at + 1 + len(SESSION))
            return (self._session(named.name), named.end) if named else (None, start)
        options = list(readings(text, at + 1))
        for reading in chain(options, self._looser_readings(text, at + 1, options)):
            if path := self._locate(reading.name):
                return PathMention(path, reading.start_line, reading.end_line), reading.end
        # An MCP server's resource, which is read when the turn starts.
        if resource := re.compile(r"[\w.-]+:[A-Za-z][\w+.-]*://\S*").match(text, at + 1):
            return None, resource.end()
        if text.startswith(GIT, at + 1) and (git := _git_readings(text, at + 1 + len(GIT))):
            names = tuple(GIT + reading.name for reading in git)
            return OutputMention(names, git[0].end == word_end), git[-1].end
        if own := re.compile(rf"({LAST}|terminal)(?![-.:/]?[A-Za-z0-9_/])").match(text, at + 1):
            return OutputMention((own[1],), own.end() == word_end), own.end()
        return self._miss(text, at, options, word_end) if options else (None, at + 1)

    def _miss(
        self, text: str, at: int, options: list[Reading], word_end: int | None
    ) -> tuple[Miss | None, int]:
        name, end = options[-1].name, options[-1].end
        alone = options[0].end == word_end
        is_quoted = syntax.opens_quote(text[at + 1])
        # A stray quote may have paired with another, with a mention between them.
        resume = at + 1 if is_quoted and not alone else end
        if alone or is_quoted:
            return Miss(text[at:end], name, alone), resume
        # Straight after a Chinese word, `@example.com` is the rest of an address.
        is_glued = at > 0 and syntax.is_wide(text[at - 1])
        clause = text[: syntax.clause_end(text, at + 1)]
        plainest = list(readings(clause, at + 1))[-1:]
        for name, end, *_ in (*plainest, *syntax.cut_readings(clause, at + 1)):
            is_path = syntax.looks_like_path(name) and (not is_glued or "/" in name)
            # Or it starts in a folder that exists, as `src/nothing` may.
            firsts = (re.match(r"[^/]+/(?=.)", form) for form in syntax.spellings(name))
            if is_path or any(first and self._locate(first[0]) for first in firsts):
                return Miss(text[at:end], name, False), end
        return None, min(resume, len(clause))

    def _looser_readings(self, text: str, start: int, options: list[Reading]) -> Iterator[Reading]:
        if options and not syntax.opens_quote(text[start]):
            if self._starts_spaced_name(options[0].name):
                yield from syntax.spaced_readings(text, start)
            yield from syntax.cut_readings(text, start)

    def _find_spaced_name(self, word: str) -> bool:
        """Tell whether the word starts a name with spaces, as `docs/my` starts `docs/my notes`."""
        for place in self._places(word):
            start = re.compile(rf"{re.escape(syntax.fold(place.name))}\s")
            with suppress(OSError, ValueError):
                if any(map(start.match, map(syntax.fold, os.listdir(as_stored(place.parent))))):
                    return True
        return False

    def _requote(self, word: str) -> str:
        """Put back the quotes that the shell took from an argument that is one mention."""
        body = word[1:]
        for kind in (TERMINAL, SESSION):
            if body.startswith(kind):
                name = body.removeprefix(kind)
                return f"@{kind}{quote(name)}" if self._is_one_name(kind, name) else word
        whole = list(syntax.whole_readings(body)) if body else []
        reading = next((r for r in whole if self._locate(r.name)), None)
        if reading is None:
            return f"@{quote(whole[-1].name)}" if whole and self._is_typo(whole[-1].name) else word
        # A space follows it in the message, which a final backslash would escape.
        if reading in readings(f"{body} ", 0):
            return word
        return f"@{quote(reading.name)}{body[len(reading.name) :]}"

    def _is_one_name(self, kind: str, name: str) -> bool:
        if not name.strip() or name[0] in "\"'" or not re.search(r"\s|\W\Z", name):
            return False
        if kind == SESSION:
            return not isinstance(self._session(name), NotFoundError)
        is_prose = re.search(r"[@\n]|[.,;:!?]\Z", name)
        return not is_prose and not self._known_terminal(name, 0)

    def _is_typo(self, name: str) -> bool:
        """Whether words after an `@` are a misspelt name with spaces, and no sentence."""
        if " " not in name or name[0] in "\"'" or self._locate(name.split(" ")[0]):
            return False
        from rapidfuzz.fuzz import ratio

        for place in self._places(name):
            if os.path.isdir(place.parent) and os.access(place.parent, os.R_OK):
                spaced = [entry for entry in os.listdir(place.parent) if " " in entry]
                if " " not in place.name or any(ratio(place.name, each) >= 80 for each in spaced):
                    return True
        return False

    def _known_terminal(self, text: str, start: int) -> Reading | None:
        for name in self._terminals:
            if found := re.compile(rf"{re.escape(name)}(?![-.:/]?\w)").match(text, start):
                return Reading(name, found.end())
        return None

    @cached_property
    def _terminals(self) -> list[str]:
        return sorted(list_terminals(self._profile), key=len, reverse=True)

    def _session(self, reference: str) -> Attachment | KodikError:
        exists = self._profile.database_file.exists()
        with closing(Database.open(self._profile) if exists else Database.in_memory()) as database:
            try:
                session = match_session(database, self._root, reference)
            except (NotFoundError, UsageError) as error:
                return error
        return Attachment("session", session.id, title=session.title)


def unmentioned(draft: Draft, workspace: Workspace) -> list[Attachment]:
    """The attachments that did not come from the text. The files it names may be gone by now."""
    named: set[str] = set()
    position = 0
    while (at := syntax.next_at_sign(draft.text, position)) is not None:
        ways = (readings, syntax.spaced_readings, syntax.cut_readings)
        for reading in chain(*(way(draft.text, at + 1) for way in ways)):
            name = reading.name.replace("\0", "")
            for place in syntax.places(name, Path(draft.cwd), workspace.root):
                forms = (os.path.normpath(place), os.path.realpath(as_stored(place)))
                named.update(workspace.display(Path(form)) for form in forms)
        position = at + 1
    return [
        attachment
        for attachment in draft.attachments
        if attachment.kind not in ("terminal", "session", "git")
        and not (attachment.kind in ("file", "folder", "image") and attachment.target in named)
    ]


def _git_readings(text: str, start: int) -> list[Reading]:
    options = readings(text[: syntax.clause_end(text, start)], start) if text[start:] else ()
    return [reading for reading in options if reading.start_line is None]


def _plainest(text: str, start: int) -> Reading | None:
    """The name at `start`, less the punctuation after it. A name such as `dev:3000` is whole."""
    options = list(readings(text[: syntax.clause_end(text, start)], start))
    return next(
        (r for r in reversed(options) if r.start_line is None), options[0] if options else None
    )
