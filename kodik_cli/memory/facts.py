"""A fact on its way into the memory, and what it takes to be let in."""

import re
import unicodedata
from collections.abc import Callable
from typing import NamedTuple

from kodik_cli.errors import UsageError
from kodik_cli.memory.entries import DESCRIPTION_WIDTH, NAME_WIDTH
from kodik_cli.text import one_line, valid_unicode
from kodik_cli.withholding.shapes import find_shapes

_CARD = r"(?<![\w.-])[2-6](?:\d{12,18}|\d{3}(?:[ -]\d{3,6}){2,4})(?!\w|[.-]\d)"
_PERSONAL_SHAPES = {
    "a passport number": r"""(?ix)
        (?: passport (?!\.js|-) | паспорт ) [^\n\d]{0,30}? \b
            (?: \d\d\ ?\d\d \D{0,10} \d{6} | \d\d\ \d{7}
              | [A-Z]{0,2}\ ?\d{6,9} | [A-Z]\d\d[A-Z\d]{4}\d\d ) \b
      | серия \W{0,3} \d\d\ ?\d\d \W{0,3} (?:номер|№|no)? \W{0,3} \d{6} \b""",
    "a phone number": r"""(?ix)
        (?<![\w+.]) \+ [1-9] (?: [ ()-]{0,2} \d ){9,14} (?!\w|\.\d)
      | (?<![\w.-]) 8 [ -]? \(? [3489]\d\d \)? [ -]? \d{3} [ -]? \d\d [ -]? \d\d (?![\w-])
      | (?<![\w.-]) (?: \([2-9]\d\d\)\ ? | [2-9]\d\d[.-] ) \d{3} [.-] \d{4} (?![\w-])
      | \b (?: (?:tele)?phone | tel | mobile | cell | whatsapp | тел(?:ефон\w{0,3})? | мобильный )
            \b [^\n\d]{0,20} \d (?: [ ()-]{0,2} \d ){8,14} (?![\w:])""",
}

# Beside those that are withheld from every request: a refusal here costs little.
_SECRET_SHAPES = {
    "a private key": r"-----BEGIN [A-Z ]*PRIVATE KEY",
    "an API key or token": r"""(?x) (?<![\w-]) (?:
        (?:sk|rk)[-_](?=[\w-]*[A-Z\d])[\w-]{20,} | (?:gh[pousr]|github_pat)_\w{20,}
      | \d{8,10}:AA[\w-]{30,} | [Bb]earer\s+(?=[\w.~+/-]*\d)[\w.~+/-]{20,} )""",
    "a password in an address": r"://[^\s:/@]*:(?![$<{*%])[^\s/@]{3,}@",
}
_LABELLED = re.compile(
    r"""(?imx)
    (?: pass(?:word|wd|phrase) | secret | token | (?:api|access|private|secret)[ _-]?key
      | (?:парол|токен|секрет|api[ -]ключ)\w{0,20} )
    ["'`*]*
    (?: (?: \ (?:for|to|of|от|для|к) (?:\ [^\s:=]+){1,4}? )?
        (?: \ *(?P<sign>[:=]) | \ (?:is|это|—|-)\  )
      | \  )
    [ \t"'`*«]* (?P<value> [^\s"'`,;»]{6,} ) (?P<last> ["'`»]?$ )?"""
)
# Where a secret is kept, as opposed to the secret.
_REFERENCE = r"[$<{%~/(\[.].*|[A-Z]+(_[A-Z\d]+)+|.*://.*|[\w.]+[(\[].*|[\w/-]+\.[a-z]{2,5}"
_TERM = (
    r"(?i)(argon2\w*|sha-?\d+|pbkdf2.*|base\d+|oauth2|aes-?\d+.*|[hr]s\d{3}|1password|\d+-[a-z]+)"
)

ENTRY_BYTES = 16 * 1024
# Masks the provider keys in use, whatever they look like.
Redactor = Callable[[str], str]


def find_personal(text: str) -> str | None:
    """Return what kind of personal data the text seems to hold."""
    # Numbers are often pasted with typographic spaces and dashes.
    text = re.sub("[\u2010-\u2015]", "-", unicodedata.normalize("NFKC", text))
    for number in re.findall(_CARD, text):
        # The last of several groups may be the card's code.
        if _passes_luhn(number) or _passes_luhn(re.sub(r"[ -]\d+$", "", number)):
            return "a card number"
    return next((kind for kind, shape in _PERSONAL_SHAPES.items() if re.search(shape, text)), None)


def _passes_luhn(number: str) -> bool:
    digits = [int(digit) for digit in reversed(number) if digit.isdecimal()]
    doubled = (sum(divmod(2 * digit, 10)) for digit in digits[1::2])
    return 13 <= len(digits) <= 19 and (sum(digits[::2]) + sum(doubled)) % 10 == 0


def find_secret(text: str) -> str | None:
    """Return what kind of secret the text seems to hold."""
    for kind, shape in _SECRET_SHAPES.items():
        if re.search(shape, text):
            return kind
    for found in _LABELLED.finditer(text):
        value = found["value"].rstrip(".):")
        if re.fullmatch(_REFERENCE, value) or re.fullmatch(_TERM, value):
            continue
        # In prose, only a digit tells a password from the next word.
        is_assigned = found["sign"] == "=" or (found["sign"] and found["last"] is not None)
        if re.search(r"\d", value) or (is_assigned and value.isascii()):
            return "a password or token"
    return "an API key or token" if any(find_shapes(text)) else None


class Fact(NamedTuple):
    name: str
    text: str
    # What is left empty is kept from the entry that the fact replaces, or made up.
    description: str = ""
    type: str = ""
    updated: str = ""


def checked(fact: Fact, redact: Redactor) -> Fact:
    """Return the fact tidied, or raise `UsageError` for one that may not be saved."""
    name, text, description, kind, updated = map(_tidy, fact)
    if len(text.encode()) > ENTRY_BYTES:
        raise UsageError("A memory holds at most 16 KiB. Shorten it, or make it a rule or a skill.")
    if not text:
        raise UsageError("The memory's text is empty.")
    description = one_line(description, ENTRY_BYTES)
    whole = "\n".join((name[:ENTRY_BYTES], description, kind[:ENTRY_BYTES], text))
    if secret := secret_in(whole, redact):
        raise UsageError(
            f"Not saved: the text seems to hold {secret}. Say where the secret is kept instead."
        )
    if len(name) > NAME_WIDTH or not re.fullmatch(r"\w[^/\\\[\]\x00-\x1f]*", name):
        raise UsageError(
            f"{one_line(name)!r} cannot name a memory. A name starts with a letter or a digit, "
            f"has no slashes or square brackets, and takes at most {NAME_WIDTH} characters."
        )
    return Fact(name, text, one_line(description, DESCRIPTION_WIDTH), one_line(kind), updated)


def checked_from_agent(fact: Fact, redact: Redactor) -> Fact:
    """Check a fact and refuse personal data too, which only a person may choose to save."""
    fact = checked(fact, redact)
    if personal := personal_in(fact):
        raise UsageError(
            f"Not saved: the text seems to hold {personal}, and memory is not for personal data."
        )
    return fact


def personal_in(fact: Fact) -> str | None:
    return find_personal(f"{fact.name} {fact.description}\n{fact.text}")


def secret_in(text: str, redact: Redactor) -> str | None:
    return "a provider's key" if redact(text) != text else find_secret(text)


def _tidy(text: str) -> str:
    text = valid_unicode(text).replace("\r\n", "\n").replace("\r", "\n").replace("\0", "")
    return unicodedata.normalize("NFC", text).removeprefix("\ufeff").strip()
