"""Secrets that show by their form, wherever they stand.

Each pattern has a word without which it cannot match, so most text compiles and runs none. None
goes back over what it has passed, which keeps the time linear.
"""

import re
from collections.abc import Iterator
from itertools import pairwise

Span = tuple[int, int]

# What follows each vendor's prefix.
_TOKENS = {
    **dict.fromkeys(("ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_"), r"\w{30,}"),
    **dict.fromkeys(("sk-", "xai-", "glpat-", "GOCSPX-", "pypi-AgE", "sntrys_"), r"[\w-]{20,}"),
    **dict.fromkeys(("k_live_", "k_test_", "whsec_"), r"[A-Za-z\d]{16,}"),
    **dict.fromkeys(("hf_", "npm_", "gsk_", "shpat_", "dop_v1_", "lin_api_"), r"[A-Za-z\d]{30,}"),
    **dict.fromkeys(("AKIA", "ASIA"), r"[A-Z\d]{16}\b"),
    **dict.fromkeys(("AIza", "ya29.", "hvs."), r"[\w-]{30,}"),
    "xox": r"[a-z]-[\w-]{10,}",
    "SG.": r"[\w-]{22}\.[\w-]{43}",
    "eyJ": r"[\w-]{8,2000}+\.eyJ[\w-]{8,}+(?:\.[\w-]+)?",
    "AGE-SECRET-KEY-": r"\w{40,}",
    "hooks.slack.com/services/": r"\w{8,12}/\w{8,12}/\w{20,}",
}
# A token does not begin within a word, though it may follow `\n`, `%3D` or a colour's code.
_BOUNDARY = r"(?:(?<![A-Za-z\d])|(?<=\\[nt])|(?<=%3D)|(?<=%20)|(?<=\dm))"
_ADDRESS = r"://([^\s:/@\"']{0,100}+):([^\s/\"'`]{3,200})@[\w\[]"
_HEADER = r"(?:[Bb]earer|[Bb]asic) ([\w.~+/-]{16,}=*)"
_LABELS = ("secret", "token", "passw", "_key", "apikey", "_pass")
_LABELLED = (
    # As a variable is set or listed, and as a string in code or in JSON.
    r"(?:SECRET|TOKEN|PASSWORD|_PASS|_KEY)(?:=|: )[\"']?([\w+/.@!#%^*~-]{8,}+=*+)(?![(\[])",
    r"""(?ix) (?:secret|token|password|(?:api|access|secret|private)_?key)
        (?:\\?["'])? \ ?[:=]\ ? \\?["'] ([\w+/.@!#%^*~-]{12,}+=*) \\?["']""",
    # Bare, as in YAML and INI. The name of a type or a variable seldom has digits in two places.
    r"""(?imx) (?:secret|token|password|(?:api|access|secret|private)_?key) \ ?[:=]\ ?
        (?=\S{0,40}\d[a-z]{1,20}\d) ([\w+/@!#%^*~-]{10,}+=*+) (?<!key) \r?$""",
)
_KEY_EDGE = r"-----(BEGIN|END) ([A-Z\d ]{1,40})-----"
# The last line of a key may be short. A diff's plus and the `n` of `\n` are no part of a line.
_KEY_LINE = r"(?<!\\)[A-Za-z\d](?:[A-Za-z\d+/]{39,}=*|[A-Za-z\d+/]{2,38}=*(?=\r?\n|\\n))"
_LONGEST_KEY = 16_000

_WORDS = r"[A-Z]?[a-z]{1,24}(?:[A-Z][a-z]{2,}+)*+|[A-Z]{1,14}"
_PLAIN_PIECE = rf"(?:{_WORDS})\d{{0,3}}|\d{{1,3}}[a-zA-Z]{{0,3}}|[a-z\d]{{1,3}}|20\d{{6}}"
_STOCK = r"""(?ix) [$<{%*\[(].* | .*(?:example|placeholder|change_?-?(?:me|this|it)|x{5}|\.\.\.).*
    | your[\w-]* | (?:my|db)?_?(?:pass(?:word|wd)?|pwd?|secret|token|key) | true | false | none
    | null | test(?:ing)? | admin | root | guest | postgres | mysql | redacted | hidden | dummy"""


def is_stock(text: str) -> bool:
    """Tell whether it stands where a secret would, as `${TOKEN}` and `changeme` do."""
    return bool(re.fullmatch(_STOCK, text))


def is_plain(text: str) -> bool:
    """Tell whether it is made of words and small numbers, as a name, a path or a version is."""
    pieces = re.findall(r"[A-Za-z\d]+", re.sub(r":\d{2,5}\b", "", text))
    return all(re.fullmatch(_PLAIN_PIECE, piece) for piece in pieces)


def is_random(text: str) -> bool:
    return not (is_plain(text) or text.isdigit() or is_stock(text))


def find_shapes(text: str) -> Iterator[Span]:
    """Yield the tokens, the passwords in addresses, and the lines of private keys."""
    for prefix, rest in _TOKENS.items():
        if prefix in text:
            start = "[rs]" * prefix.startswith("k_") + re.escape(prefix)
            for found in re.finditer(f"{start}({rest})", text, re.ASCII):
                is_apart = re.compile(_BOUNDARY).match(text, found.start())
                if is_apart and is_random(found[1]):
                    yield found.span()
    if "://" in text and "@" in text:
        for found in re.finditer(_ADDRESS, text):
            if found[1] != found[2] and not is_stock(found[2]):
                yield found.span(2)
    if "PRIVATE KEY" in text:
        yield from _key_lines(text)
    lowered = text.lower()
    patterns = [_HEADER] if "bearer " in lowered or "basic " in lowered else []
    patterns += _LABELLED if any(label in lowered for label in _LABELS) else ()
    for pattern in patterns:
        for found in re.finditer(pattern, text, re.ASCII):
            # A name in code has no run of digits, and a value that a person made up may.
            if is_random(found[1]) and re.search(r"\d", found[1]):
                yield found.span(1)


def _key_lines(text: str) -> Iterator[Span]:
    """Go by lines, which may be numbered or quoted. Either end of a key may have been cut off."""
    for before, after in pairwise([None, *re.finditer(_KEY_EDGE, text), None]):
        start, end = before.end() if before else 0, after.start() if after else len(text)
        opens = before and before[1] == "BEGIN" and "PRIVATE KEY" in before[2]
        closes = after and after[1] == "END" and "PRIVATE KEY" in after[2]
        if opens:
            end = min(end, start + _LONGEST_KEY)
        elif closes:
            start = max(start, end - _LONGEST_KEY)
        else:
            continue
        follows_line = False
        for found in re.compile(_KEY_LINE).finditer(text, start, end):
            is_long = len(found[0]) >= 40 and found[0] != found[0].lower() and is_random(found[0])
            if is_long or (follows_line and closes and text.count("\n", found.end(), end) < 2):
                yield found.span()
            follows_line = is_long
