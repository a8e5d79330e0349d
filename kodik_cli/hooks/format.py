"""What a file of hooks holds, and what a hook may print."""

import re
import shlex
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

from kodik_cli.tools.definition import builtin_tools
from kodik_cli.tools.spellings import real_name
from kodik_cli.workspace.claude_rules import RULE, TOOLS

TOOL_EVENTS = ("PreToolUse", "PermissionRequest", "PostToolUse", "PostToolUseFailure")
EVENTS = (
    *("SessionStart", "UserPromptSubmit", *TOOL_EVENTS, "Notification", "SubagentStart"),
    *("PreCompact", "PostCompact", "Stop", "StopFailure", "SubagentStop", "SessionEnd"),
)
# All that the matchers of some other events can see.
_OCCASIONS = {
    "SessionStart": ("startup", "resume", "compact"),
    "Notification": ("permission_prompt",),
    **dict.fromkeys(("PreCompact", "PostCompact"), ("manual", "auto")),
}
# When a hook of these fails, what it guards does not happen.
GUARD_EVENTS = ("UserPromptSubmit", "PreToolUse", "PermissionRequest")
_NAME_LIST = re.compile(r"[\w ,|-]*")


class _Model(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, defer_build=True)


def _passable(word: str) -> str:
    if re.search("[\0\ud800-\udfff]", word):
        raise ValueError("it holds a NUL or half of a surrogate pair")
    return word


def _condition(text: str) -> str:
    if text and not re.fullmatch(RULE, text):
        raise ValueError("it must look like Bash(git push*) or Edit(*.py)")
    return text


def _matcher(text: str | None) -> str | None:
    try:
        if text and text.strip() != "*":
            re.compile(text)
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"it is no regular expression ({error})") from None
    return text


_Word = Annotated[str, AfterValidator(_passable)]


class Handler(_Model):
    model_config = ConfigDict(extra="allow")

    type: Literal["command"] = "command"
    command: _Word = Field(min_length=1)
    # With these, `command` is a program, and no shell reads either.
    args: list[_Word] | None = None
    condition: Annotated[str, AfterValidator(_condition)] = Field("", alias="if")
    shell: Literal["bash"] = "bash"
    timeout: float | None = Field(None, gt=0, le=1e7)
    on_failure: Literal["continue", "block"] | None = None
    in_background: bool = Field(False, alias="async")
    status_message: str = ""

    @property
    def line(self) -> str:
        return self.command if self.args is None else shlex.join([self.command, *self.args])


class Group(_Model):
    model_config = ConfigDict(extra="allow")

    matcher: Annotated[str | None, AfterValidator(_matcher)] = None
    # Each is checked apart, so that a fault in one costs no other.
    hooks: list[Any]


def matches(matcher: str, name: str, aliases: tuple[str, ...] = ()) -> bool:
    """A regular expression sees only MCP aliases: `^(?!Bash)` must not match `shell`."""
    if matcher.strip() in ("", "*"):
        return True
    if _NAME_LIST.fullmatch(matcher):
        return any(each.strip() in (name, *aliases) for each in re.split("[|,]", matcher))
    names = (name, *(each for each in aliases if each.startswith("mcp__")))
    return any(re.search(matcher, each) for each in names)


def why_never_matched(event: str, matcher: str) -> str | None:
    """Return advice if the matcher, or one name in it, is a slip that nothing can match."""
    if seen := _OCCASIONS.get(event):
        is_met = any(matches(matcher, name) for name in seen)
        return None if is_met else f"In kodik it sees {' or '.join(seen)}."
    if event not in TOOL_EVENTS or not matcher.strip():
        return None
    known = (*TOOLS, *builtin_tools())
    is_list = bool(_NAME_LIST.fullmatch(matcher))
    for name in map(str.strip, re.split("[|,]", matcher)) if is_list else ():
        if name.startswith("mcp__") and name.count("__") == 1:
            return f"For all of a server's tools, write {name}__.*"
        meant = [each for each in TOOLS if each.lower() == name.lower()]
        if meant and not matches(matcher, meant[0]):
            return f"Did you mean {meant[0]}?"
    if any(matches(matcher, name) for name in known):
        return None
    # A regular expression may be meant for tools of MCP servers, which are not known yet.
    first = re.split(r"\W", matcher.lstrip("^("))[0]
    is_for_builtin = real_name(first, builtin_tools()) in builtin_tools() or " " in matcher
    if "mcp__" in matcher or not (is_list or is_for_builtin):
        return None
    return 'It sees only a name such as Bash. Narrow that with "if": "Bash(git push*)".'


class Permission(_Model):
    behavior: Literal["allow", "deny"]
    updated_input: dict[str, Any] | None = None
    message: str | None = None
    interrupt: bool = False


class Specific(_Model):
    permission_decision: Literal["allow", "deny", "ask", "defer"] | None = None
    permission_decision_reason: str | None = None
    updated_input: dict[str, Any] | None = None
    additional_context: str | None = None
    decision: Permission | None = None
    updated_tool_output: Any = None
    updated_mcp_output: Any = Field(default=None, alias="updatedMCPToolOutput")


class Printed(_Model):
    """The JSON on a hook's stdout."""

    goes_on: bool = Field(True, alias="continue")
    stop_reason: str | None = None
    system_message: str | None = None
    # Only the first two are in the format, but many scripts print the others.
    decision: Literal["approve", "block", "deny", "allow", "continue"] | None = None
    reason: str | None = None
    hook_specific_output: Specific | None = None


def faults(error: ValidationError) -> str:
    return "; ".join(
        ": ".join(filter(None, (".".join(map(str, fault["loc"])), _message(fault))))
        for fault in error.errors()[:3]
    )


def _message(fault: Any) -> str:
    if fault["type"] == "model_type":
        return "it must be an object"
    return str(fault["msg"]).removeprefix("Value error, ")
