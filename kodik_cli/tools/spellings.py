"""From a call as the model spelled it to the call that it means, which then passes the gate.

The names are those of Claude Code, Codex, pi, Gemini CLI, opencode, Cursor, Cline, gpt-oss and
Anthropic's text editor tool. Case and underscores do not count, so `filePath` is `file_path`.
Only what has one reading is changed. The rest is left for the tool's schema to refuse.
"""

import json
import os
import re
import shlex
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

from kodik_cli.codec import load_json
from kodik_cli.messages import ToolCall
from kodik_cli.tools.definition import builtin_tools

_PATH = "file_path absolute_path target_file filename file"
_FOLDER = "dir_path directory target_directory relative_workspace_path"
_LIST = "ls list list_dir list_directory list_files"
_KILL = "kill_shell kill_bash"
_EDIT = {"path": _PATH, "old_string": "old_str old_text", "new_string": "new_str new_text"}

TOOLS = {
    "shell": "bash sh exec_command shell_command run_shell_command run_command run_terminal_cmd "
    "execute_command execute_bash container.exec local_shell",
    "command_status": f"bash_output write_stdin {_KILL}",
    "read_file": f"read view view_file view_image open_file repo_browser.open_file cat {_LIST}",
    "edit_file": "edit str_replace replace search_replace write write_file write_to_file "
    "create_file str_replace_editor str_replace_based_edit_tool",
    "edit_files": "multi_edit",
    "edit_notebook": "notebook_edit",
    "apply_patch": "patch repo_browser.apply_patch",
    "rg": "grep ripgrep grep_files grep_search search_file_content search_files "
    "repo_browser.search",
    "glob": "find find_files glob_file_search",
    "web_fetch": "fetch",
    "todo_write": "update_plan write_todos",
    "sub_agent": "task agent",
}

# What a tool's other names say by themselves.
IMPLIED: dict[str, dict[str, object]] = {_LIST: {"path": "."}, _KILL: {"kill": True}}

# By tool, the other names of each argument.
ARGUMENTS = {
    "shell": {
        "command": "cmd",
        "block_until_ms": "timeout_ms yield_time_ms",
        "unsandboxed": "dangerously_disable_sandbox with_escalated_permissions",
        "workdir": f"cwd working_directory {_FOLDER}",
        "run_in_background": "is_background background",
    },
    "command_status": {
        "terminal_id": "bash_id shell_id session_id",
        "wait_ms": "yield_time_ms",
        "input": "chars",
    },
    "read_file": {
        "path": f"{_PATH} {_FOLDER}",
        "offset": "start_line line_start start_line_one_indexed",
        "end_line": "line_end end_line_one_indexed_inclusive",
        "whole": "should_read_entire_file",
    },
    "edit_file": _EDIT | {"content": "contents file_text", "replace_all": "allow_multiple"},
    "edit_files": {"path": _PATH},
    "apply_patch": {"input": "patch patch_text command"},
    "rg": {
        "pattern": "query regex",
        "path": _FOLDER,
        "glob": "include include_pattern file_pattern",
        "ignore_case": "-i case_insensitive",
        "context": "-C",
        "files_only": "names_only",
        "literal": "fixed_strings",
    },
    "glob": {"pattern": "glob_pattern", "path": _FOLDER},
    "todo_write": {"todos": "plan"},
    "skill": {"name": "skill"},
    "sub_agent": {"goal": "prompt", "agent": "subagent_type"},
}

# Arguments that change nothing of what a call does here: notes for people, and bounds on output.
REMARKS = "description explanation justification instruction"
IDLE = {
    "shell": "max_output_tokens login prefix_rule requires_approval",
    "command_status": "max_output_tokens",
    "rg": "-n head_limit limit max_results total_max_matches max_matches_per_file",
    "glob": "limit",
    "web_fetch": "prompt format timeout",
    "tool_search": "max_results",
}
# Options that kodik lacks, and that ask for nothing when they are false, zero or empty.
IDLE_WHEN_OFF = "multiline offset recursive ignore merge target_directories args"

# The extensions of ripgrep's common file types.
FILE_TYPES = {
    "py": "py,pyi",
    "js": "js,jsx,mjs,cjs,vue",
    "ts": "ts,tsx,mts,cts",
    "rust": "rs",
    "ruby": "rb",
    "c": "c,h",
    "cpp": "cpp,cc,cxx,h,hpp,hh,hxx",
    "yaml": "yaml,yml",
} | {name: name for name in ("go", "java", "php", "swift", "json", "toml", "md", "html", "css")}

Given = dict[str, Any]
Meant = tuple[str, Given]

# No one waits for a few milliseconds, so a `timeout` under this is in seconds, as pi has it.
_LEAST_MILLISECONDS = 1000
_BACKGROUND_MS = 1000
_PATCH_COMMAND = (
    r"(?s)\s*(?:cd +(?P<folder>[\w./-]+|'[^'\n]+'|\"[^\"$`\\\n]+\") *&& *)?"
    r"(?:apply_?patch *(?P<patch><<.*|'[^']*'\s*)"
    r"|cat *(?P<opening><<[^|\n]*)\| *apply_?patch *(?P<piped>\n.*))"
)


def real_call(call: ToolCall, tools: Collection[str]) -> ToolCall:
    """Return the call that is meant. `tools` are the names that exist, which mean themselves."""
    name = real_name(call.name, tools)
    given = _as_object(call.arguments, name)
    if name == "use_tool" and given and isinstance(given.get("name"), str):
        beside = {key: value for key, value in given.items() if key != "name"}
        inner = given["arguments"] or {} if "arguments" in given else beside
        if given["name"] and real_name(given["name"], tools) != name:
            text = inner if isinstance(inner, str) else json.dumps(inner)
            return real_call(ToolCall(call.id, given["name"], text), tools)
    if given is None or name not in builtin_tools():
        return ToolCall(call.id, name, call.arguments)
    given = _renamed(name, given)
    for names, implied in IMPLIED.items():
        if _key(call.name) in _keys(names):
            given = implied | given
    # An argument of the wrong type is left as it came.
    with suppress(TypeError, ValueError, KeyError, AttributeError, OverflowError):
        name, given = _CONVERSIONS[name](dict(given))
    return ToolCall(call.id, name, json.dumps(given))


def real_name(name: str, tools: Collection[str]) -> str:
    if name in tools:
        return name
    # Some models let the namespace or the channel of their own format slip into the name.
    bare = re.sub(r"^(functions|default_api)[.:]|<\|.*", "", name.strip())
    if bare in tools:
        return bare
    for own in builtin_tools():
        if _key(bare) in _keys(f"{own} {TOOLS.get(own, '')}"):
            return own
    return name


def _as_object(arguments: str, tool: str) -> Given | None:
    given: object = arguments
    # Twice, since some models encode the object as a string.
    for _ in range(2):
        with suppress(ValueError):
            if isinstance(given, str):
                given = load_json(given.strip() or "{}", strict=False)
    if tool == "apply_patch" and isinstance(given, str) and given.lstrip().startswith("***"):
        return {"input": given}
    return given if isinstance(given, dict) else None


def _key(name: str) -> str:
    return name.lower().replace("_", "")


def _keys(names: str) -> set[str]:
    return set(_key(names).split())


def _renamed(tool: str, given: Given) -> Given:
    own = builtin_tools()[tool].spec.parameters["properties"]
    names = dict.fromkeys(own, "") | ARGUMENTS.get(tool, {})
    meanings = {key: name for name, others in names.items() for key in _keys(f"{name} {others}")}
    idle = _keys(f"{REMARKS} {IDLE.get(tool, '')}") - meanings.keys()
    given = {key: value for key, value in given.items() if value is not None}
    renamed: Given = {}
    for key, value in given.items():
        name = meanings.get(_key(key), key)
        is_off = not value and _key(key) in _keys(IDLE_WHEN_OFF) - meanings.keys()
        if _key(key) not in idle and not is_off:
            is_disputed = given.get(name, value) != value or renamed.get(name, value) != value
            renamed[key if is_disputed else name] = value
    return renamed


def _flag(value: object) -> bool:
    return str(value).lower() == "true"


def _shell(given: Given) -> Meant:
    command, folder = given["command"], given.pop("workdir", "")
    if isinstance(command, list):
        command = _from_words(command)
    if patch := re.fullmatch(_PATCH_COMMAND, command):
        folder = os.path.join(folder, *shlex.split(patch["folder"] or ""))
        text = (patch["patch"] or patch["opening"] + patch["piped"]).strip()
        text = text[1:-1] if text.startswith("'") else text
        return "apply_patch", {"input": text} | ({"workdir": folder} if folder else {})
    if given.get("shell") in ("bash", "/bin/bash", "/usr/bin/bash"):
        del given["shell"]
    if folder not in ("", ".", "./"):
        # No part of a list may run if the folder is missing.
        is_list = re.search(r"[;\n]|\|\||(?<![&>])&(?![&>])", command)
        body = f"{{\n{command}\n}}" if is_list else command
        command = f"cd {_quoted_folder(folder)} && {body}"
    if "timeout" in given:
        timeout = float(given.pop("timeout"))
        milliseconds = timeout * 1000 if timeout < _LEAST_MILLISECONDS else timeout
        if milliseconds > 0:
            given.setdefault("block_until_ms", int(milliseconds))
    if _flag(given.pop("run_in_background", False)):
        given["block_until_ms"] = _BACKGROUND_MS
    if given.pop("sandbox_permissions", "") == "require_escalated":
        given["unsandboxed"] = True
    return "shell", given | {"command": command}


def _quoted_folder(folder: str) -> str:
    if folder.startswith("~/"):
        return "~/" + shlex.quote(folder[2:])
    return shlex.quote(("./" if folder.startswith("-") else "") + folder)


def _from_words(words: list[str]) -> str:
    match words:
        case ["bash" | "/bin/bash" | "sh" | "/bin/sh", "-c" | "-lc", str(script)]:
            return script
        case ["apply_patch" | "applypatch", str(patch)]:
            return f"apply_patch <<'EOF'\n{patch}\nEOF"
    return shlex.join(words)


def _apply_patch(given: Given) -> Meant:
    match given:
        case {"input": ["apply_patch", str(patch)]}:
            given["input"] = patch
        case {"operation": {"type": str(kind), "path": str(path)} as one} if len(given) == 1:
            verb = {"create_file": "Add", "update_file": "Update", "delete_file": "Delete"}[kind]
            body = f"*** {verb} File: {path}\n{one.get('diff') or ''}"
            given = {"input": f"*** Begin Patch\n{body}\n*** End Patch"}
    return "apply_patch", given


def _read_file(given: Given) -> Meant:
    if _flag(given.pop("whole", False)):
        return "read_file", {"path": given["path"]}
    if "ranges" in given:
        return "read_file", given
    if "view_range" in given:
        given["ranges"] = given.pop("view_range")
    elif given.keys() & {"offset", "limit", "end_line"}:
        first = int(given.pop("offset", 1))
        if first < 0:
            raise ValueError("Lines are not counted from the end.")
        first, limit = max(first, 1), int(given.pop("limit", 0))
        last = first + limit - 1 if limit > 0 else given.pop("end_line", "")
        given["ranges"] = [f"{first}-{last}"]
    return "read_file", given


def _edit_file(given: Given) -> Meant:
    if given.get("command") in ("view", "create", "str_replace") and given.pop("command") == "view":
        return _read_file(given)
    if "edits" in given:
        return _edit_files(given)
    if "content" in given and "new_string" not in given and not given.get("old_string"):
        given |= {"old_string": "", "new_string": given.pop("content")}
    if given.get("expected_replacements") == 1:
        del given["expected_replacements"]
    return "edit_file", given


def _edit_files(given: Given) -> Meant:
    shared = {"path": given.pop("path")} if "path" in given else {}
    edits = load_json(given["edits"]) if isinstance(given["edits"], str) else given["edits"]
    edits = [edits] if isinstance(edits, dict) else edits
    edits = [_edit_file(shared | _renamed("edit_file", edit))[1] for edit in edits]
    return "edit_files", given | {"edits": edits}


def _rg(given: Given) -> Meant:
    if given.get("output_mode") in ("content", "files_with_matches"):
        given.setdefault("files_only", given.pop("output_mode") != "content")
    if margins := [int(given.pop(side)) for side in ("-A", "-B") if side in given]:
        given["context"] = max(*margins, int(given.get("context", 0)))
    if "type" in given and "glob" not in given:
        given["glob"] = f"*.{{{FILE_TYPES[given.pop('type')]}}}"
    if isinstance(globs := given.get("glob"), list) and (len(globs) < 2 or "!" not in str(globs)):
        given["glob"] = f"{{{','.join(globs)}}}" if len(globs) > 1 else "".join(globs)
    if "case_sensitive" in given:
        given.setdefault("ignore_case", not _flag(given.pop("case_sensitive")))
    if _flag(given.pop("literal", False)):
        given["pattern"] = re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", given["pattern"])
    return "rg", given


def _todo_write(given: Given) -> Meant:
    todos = []
    for item in given["todos"]:
        texts = (item[key] for key in ("text", "content", "step", "description") if key in item)
        if item.get("status") != "cancelled":
            todos.append({"text": next(texts, None), "status": item.get("status")})
    return "todo_write", given | {"todos": todos}


_CONVERSIONS: dict[str, Callable[[Given], Meant]] = {
    "shell": _shell,
    "apply_patch": _apply_patch,
    "read_file": _read_file,
    "edit_file": _edit_file,
    "edit_files": _edit_files,
    "rg": _rg,
    "todo_write": _todo_write,
}
