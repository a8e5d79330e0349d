"""Showing a copy that lies elsewhere by the workspace's own path, to the model and to the user."""

import re
from contextlib import suppress
from dataclasses import is_dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from kodik_cli.cancel import CancelToken
from kodik_cli.codec import dumps, load_json
from kodik_cli.events import Emit
from kodik_cli.messages import Reply, Request, ToolCall
from kodik_cli.ports import Model

T = TypeVar("T")

# Any other argument may be a file's content, in which the workspace's path has to stay.
_PLACE_ARGUMENT = re.compile(r"path|file|dir|cwd|command|cmd", re.IGNORECASE)
_PATCH_HEADER = re.compile(r"^\*\*\* .*", re.MULTILINE)


def rewrite_paths(value: T, old: Path, new: Path) -> T:
    """The value with one folder's path in place of another's, in all of its texts."""
    if old == new:
        return value
    from kodik_cli.attempts.elsewhere import path_pattern

    pattern = path_pattern(old)

    def walk(part: Any) -> Any:
        if isinstance(part, str):
            # The profile, and so the copy, may lie in the workspace.
            pieces = part.split(str(new)) if new.is_relative_to(old) else [part]
            return str(new).join(pattern.sub(lambda _: str(new), piece) for piece in pieces)
        if isinstance(part, dict):
            return {walk(key): walk(each) for key, each in part.items()}
        if isinstance(part, (list, tuple)):
            items = list(map(walk, part))
            return type(part)(*items) if hasattr(part, "_fields") else type(part)(items)
        if is_dataclass(part) and not isinstance(part, type):
            return replace(part, **{name: walk(each) for name, each in vars(part).items()})
        return part

    rewritten: T = walk(value)
    return rewritten


class SeenAtRoot:
    """A model that is told of the workspace's path, and whose calls act on the copy."""

    def __init__(self, model: Model, root: Path, tree: Path) -> None:
        self.name, self.window, self.vision = model.name, model.window, model.vision
        self.writes_patches = model.writes_patches
        self._model, self._root, self._tree = model, root, tree

    def complete(self, request: Request, cancel: CancelToken, emit: Emit) -> Reply:
        reply = self._model.complete(rewrite_paths(request, self._tree, self._root), cancel, emit)
        calls = tuple(map(self._redirect, reply.message.calls))
        return replace(reply, message=replace(reply.message, calls=calls))

    def wire_body(self, request: Request) -> dict[str, Any]:
        return self._model.wire_body(rewrite_paths(request, self._tree, self._root))

    def _redirect(self, call: ToolCall) -> ToolCall:
        with suppress(ValueError):
            arguments = load_json(call.arguments, strict=False)
            if (moved := self._move(arguments, is_place=False)) != arguments:
                return replace(call, arguments=dumps(moved))
        return call

    def _move(self, part: Any, *, is_place: bool) -> Any:
        if isinstance(part, dict):
            return {
                key: self._move(each, is_place=bool(_PLACE_ARGUMENT.search(key)))
                for key, each in part.items()
            }
        if isinstance(part, list):
            return [self._move(each, is_place=is_place) for each in part]
        if isinstance(part, str) and not is_place:
            return _PATCH_HEADER.sub(
                lambda line: rewrite_paths(line[0], self._root, self._tree), part
            )
        return rewrite_paths(part, self._root, self._tree)
