"""The answers to a key press, which are given without the command machinery.

For the scripts in completions/, the first line is one of:

    files, folders   the shell is to complete those itself
    words            a line follows for each offer, in the form that the shell's script takes
    whole            the same, for bash: there is one offer, and a space goes after it
    fuzzy            the same, for zsh: their common start must not replace the word
"""

import os
import re
import sys
from typing import Any, Literal, NamedTuple

from kodik_cli.commands.completers import mentions
from kodik_cli.commands.completers.command_line import CommandLine, split_words
from kodik_cli.commands.completers.values import Completion
from kodik_cli.context.mention_syntax import fold
from kodik_cli.text import one_line, printable

# bash's COMP_TYPE: why it asks.
_BASH_LISTS = "63"
_BASH_CYCLES = ("37", "42")


class Offer(NamedTuple):
    # The whole word, unquoted.
    word: str
    description: str = ""
    # No space follows a folder or a kind of mention.
    is_partial: bool = False


# The two names leave it to the shell's own completion.
Offers = list[Offer] | Literal["files", "folders"]


def offers_for(line: CommandLine, word: str) -> Offers:
    if line.awaiting:
        return _values(line, line.awaiting, word)
    if word.startswith("-") and not line.options_ended:
        return _options(line, word)
    if line.commands:
        return _starting_with(word, line.commands)
    return _values(line, line.next_argument, word) if line.next_argument else []


def _options(line: CommandLine, word: str) -> Offers:
    flag, equals, start = word.partition("=")
    if not equals:
        flags = {flag: option["help"] for option in line.options for flag in option["flags"]}
        if not line.path:
            flags["--version"] = "Print the version."
        return _starting_with(word, flags)
    option = line.option(flag)
    offers = _values(line, option, start) if option and "takes" in option else []
    if isinstance(offers, str):
        return offers
    return [offer._replace(word=f"{flag}={offer.word}") for offer in offers]


def _values(line: CommandLine, parameter: dict[str, Any], word: str) -> Offers:
    takes = parameter["takes"]
    if isinstance(takes, list):
        return _starting_with(word, dict.fromkeys(takes, ""))
    if takes in ("FILE", "PATH") or (takes == "COMMAND" and line.options_ended):
        return "files"
    if takes == "DIR":
        return "folders"
    if takes == "WORD" and not re.fullmatch(r"/\S*", word):
        return _mentions(word, Completion(line))
    if takes == "ID":
        place = Completion(line)
        found = mentions.match_sessions(word, place.workspace, place.profile)
        last = _starting_with(word, {"last": "This workspace's latest session"})
        return [*(Offer(match.name, match.label) for match in found), *last]
    return _starting_with(word, Completion(line).values_of(takes))


def _mentions(word: str, place: Completion) -> list[Offer]:
    """Complete the mention at the end of the word, which may be a whole sentence in quotes."""
    starts = [found.start() for found in re.finditer(r"(?<![^\s(\[])@", word)]
    if not starts:
        return []
    sentence, typed = word[: starts[-1]], word[starts[-1] :]
    matches = mentions.complete_mention(typed, place.cwd, place.workspace, place.profile)
    # Once a folder is typed, its own entries complete as a shell's paths do.
    continuing = [match for match in matches if fold(match.argument).startswith(fold(typed))]
    offers = []
    for match in continuing if continuing and "/" in typed else matches:
        has_label = match.kind in ("session", "git") or not match.name
        about = match.label if has_label else "recent" * match.recent
        whole = sentence + match.text if sentence else match.argument
        offers.append(Offer(whole, about, is_partial=match.kind == "folder" or not match.name))
    return offers


def _starting_with(word: str, choices: dict[str, str]) -> list[Offer]:
    return [
        Offer(choice, description, choice.endswith("/"))
        for choice, description in choices.items()
        if choice.startswith(word) or (word[:1] != "-" and fold(choice).startswith(fold(word)))
    ]


def reply(shell: str, line: str, *details: str) -> list[str]:
    """Return the lines that answer a shell. `line` is what is typed, up to the cursor."""
    *finished, word = split_words(line)[0]
    if re.fullmatch(r"[\d&]?(?:<|>>?)", "".join(finished[-1:])):
        return ["files"]
    offers = offers_for(CommandLine(finished[1:]), word)
    if isinstance(offers, str):
        return [offers]
    # A control code would act on the terminal, or end the line early.
    offers = [
        Offer(offer.word, printable(one_line(offer.description)), offer.is_partial)
        for offer in offers
        if not re.search("[\0-\x1f\x7f-\x9f]", offer.word)
    ]
    if shell == "bash":
        return _for_bash(offers, line, word, *details)
    if shell == "zsh":
        # Each line has whether the offer is whole, its word, and what the menu shows.
        lines = (
            f"{'partial' if offer.is_partial else 'whole'}\t{offer.word}\t{shown}"
            for offer, shown in zip(offers, _menu(offers, word), strict=True)
        )
        return ["fuzzy" if _loses_typed(offers, word) else "words", *lines]
    return ["words", *(f"{offer.word}\t{offer.description}".rstrip("\t") for offer in offers)]


def _for_bash(offers: list[Offer], line: str, word: str, replaced: str, purpose: str) -> list[str]:
    """Return what bash inserts in place of `replaced`, the word from its last `@:="` on."""
    before, open_quote = split_words(line.removesuffix(replaced))
    kept = before[-1]
    offers = [offer for offer in offers if offer.word.startswith(kept)]
    if purpose not in _BASH_CYCLES:
        offers = _closest(offers, word)
    if purpose == _BASH_LISTS and len(offers) > 1:
        return ["words", *_menu(offers, word)]
    texts = [_escaped(offer.word.removeprefix(kept), open_quote) for offer in offers]
    if len(offers) == 1 and not offers[0].is_partial:
        return ["whole", *texts]
    splits_escape = len(texts) > 1 and _common_start(texts).endswith("\\")
    if purpose not in _BASH_CYCLES and (splits_escape or _loses_typed(offers, word)):
        # With an empty offer they have nothing in common, and bash leaves the word alone.
        texts.append("")
    return ["words", *texts]


def _loses_typed(offers: list[Offer], word: str) -> bool:
    """Tell whether the offers' common start, which replaces the word, has less than was typed."""
    return len(offers) > 1 and not _holds(_common_start([o.word for o in offers]), word)


def _common_start(texts: list[str]) -> str:
    return os.path.commonprefix(texts)  # noqa: RUF071 (by character is what is wanted)


def _closest(offers: list[Offer], word: str) -> list[Offer]:
    """Keep the best offers. bash has no menu, so loose matches would hold up a good one."""
    holding = [offer for offer in offers if _holds(offer.word, word)]
    # What lies in a matching folder is offered once that folder is typed.
    folders = tuple(offer.word for offer in holding if offer.word.endswith("/"))
    topmost = [offer for offer in holding if not offer.word[:-1].startswith(folders)]
    return offers if word.endswith("@") else topmost or offers


def _holds(text: str, word: str) -> bool:
    """Tell whether `text` has what was typed of a mention, or else starts with the word."""
    before, at, typed = word.rpartition("@")
    if not at or not text.startswith(before + at):
        return fold(text).startswith(fold(word))
    return fold(typed) in fold(text[len(before) :])


def _menu(offers: list[Offer], word: str) -> list[str]:
    sentence = word[: word.rfind(" @") + 1]
    rows = [(printable(each.word.removeprefix(sentence)), each.description) for each in offers]
    width = max((len(name) for name, about in rows if about), default=0)
    return [f"{name:{width}}  -- {about}" if about else name for name, about in rows]


def _escaped(text: str, open_quote: str) -> str:
    if open_quote == "'":
        return text.replace("'", "'\\''")
    if open_quote == '"':
        return re.sub(r'[\\"$`]', r"\\\g<0>", text).replace("!", '"\\!"')
    return re.sub(r"[^\w@%+=:,./~\x80-\U0010ffff-]", r"\\\g<0>", text)


def answer_shell(*request: str) -> int:
    """Answer `kodik __complete SHELL LINE ...`. The scripts hide stderr, and so any failure."""
    return _print("".join(f"{line}\n" for line in reply(*request)))


def answer_mentions_complete(arguments: list[str]) -> int | None:
    """Return the exit code, or None to leave help and failures to the ordinary command."""
    line = CommandLine(arguments)
    is_plain = line.is_valid and not line.awaiting and "--help" not in line.given
    if not is_plain or line.path != ["mentions", "complete"] or len(line.positionals) > 1:
        return None
    try:
        place = Completion(line)
        prefix = "".join(line.positionals)
        candidates = mentions.complete_mention(prefix, place.cwd, place.workspace, place.profile)
    except Exception:
        return None
    return _print(mentions.format_candidates(candidates, as_json="--json" in line.given))


def _print(text: str) -> int:
    try:
        with open(sys.stdout.fileno(), "wb", closefd=False) as stdout:
            stdout.write(text.encode("utf-8", "surrogateescape"))
    except BrokenPipeError:
        return 141
    return 0
