"""Calls that a model wrote into its text, because its server did not parse them.

They come as Hermes JSON in `<tool_call>` tags, as Qwen's XML, or as bare JSON. Other families'
forms are only noticed, so that they go back to the model. What stands in a code fence, in backticks
or in a quotation is an example.
"""

import json
import re
from contextlib import suppress
from typing import Any

from kodik_cli.codec import load_json
from kodik_cli.messages import ToolCall
from kodik_cli.tools.toolset import Toolset

_EXAMPLE = (
    r"^[ \t]*(?:[-*] |\d+\. )?(?P<fence>`{3,}+|~{3,}+)(?![^\n]*`)(?s:.*?)(?:^[ \t]*(?P=fence)|\Z)"
    r"|(?P<ticks>`++)[^\n]*?(?P=ticks)|^ {0,3}>.*|(?<=\n\n)(?:(?: {4}|\t).*\n?)+"
)
_TAGGED = r"<tool_call>\s*(?:[{\[]|<function=|[\w-]+\s*<arg_key>)|<function=[\w.-]+>|<invoke name="
# The raw tokens of Kimi, DeepSeek, gpt-oss and Mistral, Gemini's own fence, and GPT's patch.
_UNREAD = (
    r"<[|\uff5c](?:tool[_▁]calls?[_▁](?:section_)?begin[|\uff5c]>\s*(?:<|\w+[.<])|DSML\uff5c\w+>\s*<)"
    r"|<\|channel\|>\w+ to=\w|\[TOOL_CALLS\]\w+(?:\[ARGS\])?\{"
    r"|^```tool_code\n|^\*\*\* Begin Patch\n\*\*\* "
)
_BARE = (
    r"^(?:\[TOOL_CALLS\]|<\|python_tag\|>)? ?(?:\[\s*)?\{\s*(?:\"type\": *\"function\",\s*)?"
    r"(?:\"(?:name|tool)\": *\"(?P<name>[\w.-]+)\",\s*\"(?:arguments|parameters|args|input)\""
    r"(?!: *\"\w)"
    r"|\"arguments\":(?=.*\"name\": *\"(?P<late_name>[\w.-]+)\"))"
)
_START = re.compile(f"(?P<tagged>{_TAGGED}|{_UNREAD})|{_EXAMPLE}|(?P<bare>{_BARE})", re.M)
_LEADS_TO_EXAMPLE = r"(?i)\b(?:for (?:example|instance)|an example|looks? like|например)\b.*:\Z"
_BETWEEN = re.compile(r"(?:\s|[,;\[\]]|</?tool_call>|TOOL_CALLS|<\|python_tag\|>)*")
_FUNCTION = re.compile(r"<function=([\w.-]+)>(.*?)</function>", re.S)
_PARAMETER = re.compile(r"\s*<parameter=([\w.-]+)>\n?(.*?)\n?</parameter>\s*", re.S)


def find_call(text: str, tools: Toolset, *, may_be_json: bool) -> int | None:
    """Where the first call begins. `may_be_json`: the answer itself was asked for as JSON."""
    for match in _START.finditer(text):
        is_bare_call = match["bare"] and tools.find(match["name"] or match["late_name"])
        if match["tagged"] and not (may_be_json and text.lstrip()[:1] in '{["'):
            return match.start()
        if is_bare_call and not may_be_json:
            return match.start()
    return None


def read_calls(text: str, start: int, tools: Toolset) -> list[ToolCall]:
    """Those from `start` on. There are none unless they are clearly meant to run."""
    before = text[:start].strip()
    if (text[start] != "<" and before) or re.search(_LEADS_TO_EXAMPLE, before[-300:]):
        return []
    calls: list[ToolCall] = []
    try:
        while (gap := _BETWEEN.match(text, start)) and (start := gap.end()) < len(text):
            if function := _FUNCTION.match(text, start):
                name, start = function[1], function.end()
                arguments = _xml_arguments(function[2], name, tools)
            else:
                document, start = json.JSONDecoder(strict=False).raw_decode(text, start)
                name, arguments = _json_call(document)
            is_encoded = isinstance(arguments, str)
            calls.append(ToolCall("", name, arguments if is_encoded else json.dumps(arguments)))
    except (ValueError, RecursionError):
        return []
    return calls


def _json_call(document: object) -> tuple[str, Any]:
    if isinstance(document, dict):
        name = document.get("name") or document.get("tool")
        given = [document[k] for k in ("arguments", "parameters", "args", "input") if k in document]
        if isinstance(name, str) and len(given) == 1 and "description" not in document:
            return name, given[0]
    raise ValueError("This is no call.")


def _xml_arguments(body: str, name: str, tools: Toolset) -> Any:
    """Every value is written as text, and only the schema tells `1` from `"1"`."""
    if body.lstrip().startswith("{"):
        return load_json(body, strict=False)
    if _PARAMETER.sub("", body).strip():
        raise ValueError("A parameter is not closed.")
    tool = tools.find(name)
    schemas = tool.spec.parameters.get("properties", {}) if tool else {}
    arguments = dict(_PARAMETER.findall(body))
    for key, value in arguments.items():
        if "\n<parameter=" in value:
            raise ValueError("A parameter is not closed.")
        if schemas.get(key, {}).get("type", "string") != "string":
            with suppress(ValueError):
                arguments[key] = load_json(
                    value.lower() if value.istitle() else value, strict=False
                )
    return arguments
