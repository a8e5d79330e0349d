"""What can be known of a model, and what differs by family. What differs by server is a preset."""

import re
from dataclasses import replace
from typing import Literal

from kodik_cli.profile.settings import Api
from kodik_cli.values import value

# For each kind of token, pairs of a prompt size and the dollars a million cost above that size.
Rates = dict[str, list[tuple[int, float]]]


@value
class ModelFacts:
    """Holds what one source or all of them say of a model. A default means that nothing is said."""

    window: int = 0
    vision: bool | None = None
    max_output: int = 0
    # The kind of server, when it is one that cuts a long request short without a word.
    truncating_server: str | None = None
    rates: Rates | None = None
    # The protocol that suits the server, where the user has named none.
    api: Api | None = None
    # The window to start with, on a server that lets kodik choose.
    least_window: int = 0
    levels: str | None = None
    # The model behind a deployment's name.
    model: str | None = None
    # Nobody knew the window.
    is_guess: bool = False
    # The setting `max_output_tokens`.
    chosen_output: int | None = None


@value
class Family:
    # Its reasoning levels. With None, they are not known and any is tried.
    levels: str | None = None
    # For when neither the server nor the price list says.
    window: int | None = None
    max_output: int | None = None
    # Trained to edit with `apply_patch`.
    writes_patches: bool = False
    # Above this many tokens of input, the whole request costs twice as much.
    dearer_above: int | None = None
    # Claude thinks within a budget of tokens, at an effort when asked, or unless told not to.
    thinking: Literal["budget", "asked", "default"] = "asked"
    # Its notes between calls come as thinking blocks, which are empty unless asked for.
    writes_notes: bool = False
    # It caches only what is marked, whoever serves it.
    is_claude: bool = False


_USUAL = "low medium high"
_DEEP = "low medium high xhigh max"
_GPT = Family(_DEEP, 400_000, 128_000, writes_patches=True, dearer_above=272_000)
_CLAUDE = Family(_DEEP, 200_000, 128_000, thinking="default", is_claude=True)
_OLDER_CLAUDE = Family(f"none minimal {_DEEP}", 200_000, 64_000, thinking="budget", is_claude=True)

# The first pattern that is found in a model's name decides.
_FAMILIES = {
    r"gpt-oss": Family(_USUAL, writes_patches=True),
    r"gpt-4\.1": Family("", 1_047_576, 32_768, writes_patches=True),
    r"gpt-(3|4)": Family("", writes_patches=True),
    r"gpt-5(?![.\d])": replace(_GPT, levels=f"minimal {_USUAL}"),
    r"gpt-5\.1": replace(_GPT, levels=f"none {_USUAL}"),
    r"gpt-5\.[2-5]": replace(_GPT, levels=f"none {_USUAL} xhigh"),
    r"gpt-(5\.6|6-sol|.*-(luna|terra))": replace(_GPT, levels=f"none {_DEEP}"),
    r"gpt-\d": _GPT,
    r"codex": _GPT,
    r"o(?<![^/]o)[134](-|$)": Family(_USUAL, 200_000, 100_000, writes_patches=True),
    r"claude-3(?![-.]7)": Family("", 200_000, 4096, is_claude=True),
    r"claude-opus-4([-.][01](?!\d)|[-@]20|$)": replace(_OLDER_CLAUDE, max_output=32_000),
    r"claude-(3|[a-z]+-4([-.][05](?!\d)|[-@]20|$))": _OLDER_CLAUDE,
    r"claude-[a-z]+-4[-.]6": replace(_CLAUDE, levels=f"none {_USUAL} max", thinking="asked"),
    r"claude-[a-z]+-4": replace(_CLAUDE, levels=f"none {_DEEP}", thinking="asked"),
    r"claude-(haiku-|(opus|sonnet)-5(?![-.]\d(?!\d)))": replace(_CLAUDE, levels=f"none {_DEEP}"),
    r"claude-[a-z]+-[5-9]": replace(_CLAUDE, writes_notes=True),
    # A gateway's own name for one.
    r"claude": Family(is_claude=True),
    r"gemini-2\.5-flash": Family(f"none minimal {_USUAL}", 1_048_576, 65_536),
    r"gemini-(3(\.[1-6])?-flash|flash-lite)": Family(f"minimal {_USUAL}", 1_048_576, 65_536),
    r"gemini-4-(hydrogen|neon)": Family(f"{_USUAL} xhigh", 1_048_576, 65_536),
    r"gemini-": Family(_USUAL, 1_048_576, 65_536),
    r"deepseek-(v4[-.]1-)?flash": Family("none low high max"),
    r"deepseek-v4": Family("none high max"),
    r"magistral": Family("none high"),
    r"mistral-(medium|small)": Family("none high"),
    r"mistral-large-(4|latest)": Family(_USUAL),
    r"mistral-5": Family("low high max"),
    r"kimi-(k3|for-coding$)|mimo-v2\.6": Family(window=1_048_576),
    r"qwen3\.8-max": Family(window=1_000_000),
    r"grok-4\.[5-9]": Family(f"{_USUAL} xhigh"),
}


def family_of(model: str) -> Family:
    name = model.lower()
    return next((f for pattern, f in _FAMILIES.items() if re.search(pattern, name)), Family())
