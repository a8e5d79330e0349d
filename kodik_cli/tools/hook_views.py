"""A call in Claude Code's terms, which hooks are written for, and the way back.

Its tools change one place each, so one call of kodik's may amount to several uses of them.
"""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from operator import itemgetter
from typing import Any, NamedTuple

from kodik_cli.codec import load_json
from kodik_cli.errors import ToolError
from kodik_cli.messages import ToolCall, ToolOutput
from kodik_cli.tools.base import Tool
from kodik_cli.tools.definition import builtin_tools
from kodik_cli.tools.edit.apply_patch import ApplyPatch, FilePatch, Hunk, write_patch
from kodik_cli.tools.spellings import Given, real_call
from kodik_cli.workspace.root import Workspace

# By tool: its name there, and the arguments that are named otherwise.
_NAMES: dict[str, tuple[str, dict[str, str]]] = {
    "shell": ("Bash", {"block_until_ms": "timeout", "unsandboxed": "dangerouslyDisableSandbox"}),
    "read_git": ("Bash", {}),
    "read_file": ("Read", {"path": "file_path"}),
    "edit_notebook": (
        "NotebookEdit",
        {"path": "notebook_path", "source": "new_source", "action": "edit_mode", "cell": "cell_id"},
    ),
    "glob": ("Glob", {}),
    "rg": ("Grep", {"ignore_case": "-i", "context": "-C"}),
    "web_fetch": ("WebFetch", {}),
    "todo_write": ("TodoWrite", {}),
    "sub_agent": ("Agent", {"goal": "prompt", "agent": "subagent_type"}),
    "skill": ("Skill", {"name": "skill"}),
    "ask_questions": ("AskUserQuestion", {}),
}
# Names that older matchers use.
_FORMER = {"sub_agent": ("Task",), "edit_files": ("MultiEdit",), "apply_patch": ("MultiEdit",)}
# Claude Code's names for the sub-agents that match kodik's own.
AGENT_ALIASES = {"research": ("Explore", "Plan"), "implement": ("general-purpose",)}


class Use(NamedTuple):
    name: str
    input: Given
    aliases: tuple[str, ...] = ()
    # Its file is gone afterwards.
    removes: bool = False

    def response(self, output: ToolOutput) -> Any:
        path = self.input.get("file_path")
        if self.name == "Bash":
            stdout = re.sub(r"(?:^|\n)Exit code 0\.$", "", output.content)
            return {"stdout": stdout, "stderr": "", "interrupted": False}
        if self.name == "Read":
            return {"type": "text", "file": {"filePath": path, "content": output.content}}
        if self.name == "Write":
            return {"filePath": path, "content": self.input["content"], "success": True}
        if self.name == "Edit":
            old, new = self.input["old_string"], self.input["new_string"]
            return {"filePath": path, "oldString": old, "newString": new, "success": True}
        blocks = [{"type": "text", "text": output.content}]
        return blocks if self.name.startswith("mcp__") else {"content": blocks}


class CallView(NamedTuple):
    call: ToolCall
    uses: list[Use]
    # From the uses' inputs to the call's arguments.
    back: Callable[[Sequence[Given]], Given]

    def rewritten(self, inputs: Sequence[Given | None]) -> ToolCall:
        """With a new input for each use that has one."""
        chosen = [u.input if new is None else new for u, new in zip(self.uses, inputs, strict=True)]
        try:
            arguments = self.back(chosen)
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise ToolError(f"A field is missing or of the wrong kind: {error}.") from None
        call = ToolCall(self.call.id, self.call.name, json.dumps(arguments))
        return real_call(call, (*builtin_tools(), call.name))


def view_of(call: ToolCall, tool: Tool, workspace: Workspace, full_name: str = "") -> CallView:
    def absolute(path: str) -> str:
        return str(workspace.resolve(path))

    def view(uses: list[Use], back: Callable[[Sequence[Given]], Given] = itemgetter(0)) -> CallView:
        aliases = (name, *_FORMER.get(name, ()))
        return CallView(call, [use._replace(aliases=aliases) for use in uses], back)

    name, given = call.name, tool.model_dump(exclude_unset=True)
    if isinstance(tool, ApplyPatch):
        uses = [use for file in tool.files for use in _patch_uses(file, absolute)]
        return view(uses, lambda inputs: _patch(tool.files, uses, inputs))
    if name == "edit_files":
        uses = [_edit(edit, absolute) for edit in given["edits"]]
        return view(uses, lambda inputs: {"edits": list(inputs)})
    if name == "edit_file":
        return view([_edit(given, absolute)])
    if name == "command_status" and given.get("input"):
        # What is typed may be read by a shell, so a guard of commands has to see it.
        use = Use("Bash", {"command": given["input"]})
        return view([use], lambda inputs: given | {"input": inputs[0]["command"]})
    if name in _NAMES:
        use = Use(_NAMES[name][0], _there(name, given, absolute))
        return view([use], lambda inputs: _here(name, inputs[0]))
    return view([Use(full_name or name, load_json(call.arguments.strip() or "{}", strict=False))])


def _there(name: str, given: Given, absolute: Callable[[str], str]) -> Given:
    if "path" in given:
        given["path"] = absolute(given["path"])
    if name == "read_git":
        given["command"] = "git " + given["command"].strip().removeprefix("git ")
    elif span := re.fullmatch(r"(\d+)-(\d+)", ",".join(given.get("ranges", ()))):
        del given["ranges"]
        given |= {"offset": int(span[1]), "limit": int(span[2]) - int(span[1]) + 1}
    elif name == "rg":
        given["output_mode"] = "files_with_matches" if given.pop("files_only", 0) else "content"
    elif name == "edit_notebook":
        action = given["action"].replace("edit", "replace")
        given |= {"action": action, "cell": f"cell-{given['cell'] - 1}"}
    elif name == "todo_write":
        given["todos"] = [{"content": t["text"], "status": t["status"]} for t in given["todos"]]
    elif name == "sub_agent":
        given["description"] = given["goal"].partition("\n")[0][:80]
    return {_NAMES[name][1].get(key, key): value for key, value in given.items()}


def _here(name: str, given: Given) -> Given:
    """`real_call` knows the remaining spellings."""
    own = {theirs: ours for ours, theirs in _NAMES[name][1].items()}
    given = {own.get(key, key): value for key, value in given.items()}
    if name == "edit_notebook":
        action = given.get("action", "replace").replace("replace", "edit")
        given |= {"action": action, "cell": int(given["cell"].removeprefix("cell-")) + 1}
    return given


def _edit(edit: Given, absolute: Callable[[str], str]) -> Use:
    given = {"file_path": absolute(edit.pop("path"))}
    if edit["old_string"]:
        return Use("Edit", given | {"replace_all": False} | edit)
    encoding = {"encoding": edit["encoding"]} if edit.get("encoding") else {}
    return Use("Write", given | {"content": edit["new_string"]} | encoding)


def _patch_uses(file: FilePatch, absolute: Callable[[str], str]) -> Iterator[Use]:
    """One for each hunk, or for a file that has none, and one more for the target of a move."""
    path = absolute(file.path)
    if file.action == "Add":
        yield Use("Write", {"file_path": path, "content": file.hunks[0].new})
        return
    removes = file.action == "Delete" or file.move_to is not None
    for hunk in file.hunks or [Hunk()]:
        texts = {"old_string": hunk.old, "new_string": hunk.new, "replace_all": False}
        yield Use("Edit", {"file_path": path} | texts, removes=removes)
    if file.move_to:
        content = "".join(hunk.new for hunk in file.hunks)
        yield Use("Write", {"file_path": absolute(file.move_to), "content": content})


def _patch(files: Sequence[FilePatch], uses: Sequence[Use], inputs: Sequence[Given]) -> Given:
    files, pairs = deepcopy(files), zip(uses, inputs, strict=True)
    for file in files:
        own = [next(pairs)[1] for _ in file.hunks or [Hunk()]]
        # A patch has one name for all of a file's hunks.
        [file.path] = {given["file_path"] for given in own}
        for hunk, given in zip(file.hunks, own, strict=False):
            if file.action == "Add":
                hunk.new = given["content"]
            else:
                hunk.old, hunk.new = given["old_string"], given["new_string"]
        if file.move_to:
            use, given = next(pairs)
            if given["content"] != use.input["content"]:
                raise ValueError("the content of a file that moves is changed through its edits")
            file.move_to = given["file_path"]
    return {"input": write_patch(files)}
