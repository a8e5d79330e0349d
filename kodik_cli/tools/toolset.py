"""Which tools one agent may call, which of them its requests carry, and loading them ahead."""

import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from importlib import import_module

from kodik_cli.cancel import CancelToken
from kodik_cli.errors import ToolError, UsageError
from kodik_cli.messages import ToolCall, ToolKind, ToolSpec
from kodik_cli.ports import Model, Need, Traits
from kodik_cli.profile.settings import Settings
from kodik_cli.text import did_you_mean, some_of
from kodik_cli.tools.definition import WRITING_MODES, ToolDefinition, ToolSource, builtin_tools

_MAX_BYTES = 1200

_SMALL_WINDOW = 16_384
_MAX_NAMED = 40

# A reply that comes sooner would only be held up. Connecting takes a part of this time.
_TIMEOUT_SECONDS = 0.12
# In pieces, since a reply waits for the piece that is being loaded.
_FOR_ANY_CALL = ("pydantic_core", "pydantic.fields", "kodik_cli.permissions.policy")
_FOR_CHANGES = ("kodik_cli.checkpoints.recorder", "kodik_cli.permissions.commands")


def deferred_names(names: Iterable[str]) -> str:
    """List names under shared prefixes, as in `mcp__git__{add,log}`. Long lists become `*`."""
    groups = defaultdict(list)
    for name in names:
        last = name.split("__", 2)[-1]
        groups[name.removesuffix(last)].append(last)
    entries = {
        prefix: f"{prefix}{{{','.join(own)}}}" if prefix and own[1:] else prefix + ", ".join(own)
        for prefix, own in groups.items()
    }
    for prefix in sorted(filter(None, entries), key=lambda key: -len(entries[key])):
        if len(", ".join(entries.values())) > _MAX_BYTES:
            entries[prefix] = f"{prefix}*"
    listing = ", ".join(entries.values())
    if len(listing) > _MAX_BYTES:
        return listing[:_MAX_BYTES].rpartition(", ")[0] + " and more"
    return listing


def require_tool(name: str) -> str:
    if name not in builtin_tools() and not name.startswith("mcp__"):
        near = did_you_mean(name, builtin_tools()) or " See `kodik tools list`."
        raise UsageError(f"There is no tool {name!r}.{near}")
    return name


def is_switched_off(tool: ToolDefinition, settings: Settings) -> bool:
    lacks_memory = "memory" in tool.traits.needs and not settings.memory
    return lacks_memory or _is_among(tool, settings.disabled_tools)


def _is_among(tool: ToolDefinition, names: Collection[str]) -> bool:
    own = filter(None, (tool.spec.name, tool.traits.patch_form_of, tool.full_name))
    return any(fnmatchcase(name, pattern) for name in own for pattern in names)


def _signature(spec: ToolSpec) -> str:
    """Name a built-in tool with its one argument, as `web_fetch(url)`, to spare a search."""
    required = spec.parameters.get("required", ())
    is_simple = spec.name in builtin_tools() and len(required) == 1
    return f"{spec.name}({required[0]})" if is_simple else spec.name


class Toolset:
    def __init__(
        self,
        sources: Iterable[ToolSource],
        mode: str,
        model: Model | None,
        settings: Settings,
        without: Collection[str] = (),
        lacking: Mapping[Need, str] = {},
    ) -> None:
        """Choose the tools. `lacking` gives the reason for each need that the agent cannot meet."""
        self.mode = mode
        self._settings, self._without, self._lacking = settings, without, lacking
        self._all: dict[str, ToolDefinition] = {}
        self._withheld: dict[str, str] = {}
        for source in sources:
            self._add(source)
        self._unlisted = {
            tool.traits.patch_form_of if model and model.writes_patches else name
            for name, tool in self._usable().items()
            if tool.traits.patch_form_of
        }
        is_small = model is not None and model.window <= _SMALL_WINDOW
        # Without the tools to find and call them by, none is deferred.
        can_defer = not any("deferred_tools" in self.traits(name).needs for name in self._withheld)
        rare = ("always", "small_window")[: 1 + is_small] if can_defer else ()
        self.deferred = {
            name: tool.spec
            for when in rare
            for name, tool in self._usable().items()
            if tool.traits.deferred == when and name not in self._unlisted
        }
        if not self.deferred:
            finders = (name for name in self._all if "deferred_tools" in self.traits(name).needs)
            self._withheld |= dict.fromkeys(finders, "it has no use")
        self._specs = tuple(
            self._spec(tool)
            for name, tool in self._usable().items()
            if not (name in self.deferred or name in self._unlisted or tool.expand)
        )

    def has(self, need: Need) -> bool:
        """Tell whether a tool that depends on this can be called."""
        return any(need in tool.traits.needs for tool in self._usable().values())

    def traits(self, name: str) -> Traits:
        """Return the traits even of a tool that is off, since the history may hold its calls."""
        return self._all[name].traits if name in self._all else Traits()

    def common(self, *kinds: ToolKind) -> list[ToolDefinition]:
        """Return the tools of these kinds that no window is too small for."""
        tools = self._usable().values()
        return [t for t in tools if t.traits.kind in kinds and t.traits.deferred == "never"]

    def specs(self) -> tuple[ToolSpec, ...]:
        """Return the specs, which stay the same in a session to keep the provider's cache."""
        return self._specs

    def find(self, name: str) -> ToolDefinition | None:
        """Find a tool by any of its names, whether or not it can be called."""
        from kodik_cli.tools.spellings import real_name

        return self._all.get(real_name(name, self._all))

    def resolve(self, call: ToolCall) -> ToolCall:
        """Return the call in its tool's own terms, however the model spelled or wrapped it."""
        from kodik_cli.tools.spellings import real_call

        return real_call(call, self._all)

    def require(self, name: str) -> ToolDefinition:
        if name not in self._all:
            names = some_of((n for n in self._usable() if n not in self._unlisted), _MAX_NAMED)
            raise ToolError(f"There is no tool {name!r}. The tools are: {names}.")
        tool = self._all[name]
        if self.mode not in tool.traits.modes:
            modes = " or ".join(mode.title() for mode in tool.traits.modes)
            raise ToolError(
                f"{name} is not available in {self.mode.title()} mode, only in {modes} mode."
            )
        if name in self._withheld:
            raise ToolError(f"{name} is not available: {self._withheld[name]}.")
        return tool

    def program_behind(self, name: str) -> str:
        """Return what `expand` would start."""
        tools = self._usable().items()
        return next((t.starts for each, t in tools if t.starts and fnmatchcase(name, each)), "")

    def expand(self, name: str, cancel: CancelToken) -> None:
        """Replace the stand-in that `name` falls under, if any, with its tools.

        For an MCP tool that is not known, the servers that run are asked for their lists again.
        """
        if name.startswith("mcp__") and name not in self._all:
            for renew in {tool.renew for tool in self._all.values() if tool.renew}:
                self._add_deferred(renew(cancel))
        for pattern, stand_in in self._usable().items():
            if stand_in.expand and fnmatchcase(name, pattern):
                found = stand_in.expand(cancel)
                del self._all[pattern]
                self.deferred.pop(pattern, None)
                self._add_deferred(found)

    def _add_deferred(self, found: ToolSource) -> None:
        self._add(found)
        self.deferred.update((n, t.spec) for n, t in self._usable().items() if n in found)

    def _add(self, source: ToolSource) -> None:
        self._all.update(source)
        for name, tool in source.items():
            if _is_among(tool, self._without) or is_switched_off(tool, self._settings):
                self._withheld[name] = "the user switched it off"
            for need in self._lacking.keys() & tool.traits.needs:
                self._withheld[name] = self._lacking[need]

    def _usable(self) -> ToolSource:
        return {
            name: tool
            for name, tool in self._all.items()
            if self.mode in tool.traits.modes and name not in self._withheld
        }

    def _spec(self, tool: ToolDefinition) -> ToolSpec:
        if not tool.traits.lists_deferred:
            return tool.spec
        listing = deferred_names(map(_signature, self.deferred.values()))
        return replace(tool.spec, description=f"{tool.spec.description} {listing}.")


class Preloader:
    def __init__(self, toolset: Toolset) -> None:
        self._toolset = toolset
        self._steps: list[Callable[[], object]] = [
            *(partial(import_module, name) for name in _FOR_ANY_CALL),
            *(tool.load for tool in toolset.common("read")),
        ]
        self._expects_changes = False

    def expect_changes(self) -> None:
        """Add edits and commands to what is loaded, since they tend to follow a first call."""
        if self._expects_changes or self._toolset.mode not in WRITING_MODES:
            return
        self._expects_changes = True
        self._steps += [tool.load for tool in self._toolset.common("edit", "command")]
        self._steps += [*(partial(import_module, name) for name in _FOR_CHANGES), _find_sandbox]

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Load ahead during a request. Nothing is being loaded once the block has ended."""
        is_over = threading.Event()

        def load() -> None:
            is_over.wait(_TIMEOUT_SECONDS if self._steps else 0)
            while self._steps and not is_over.is_set():
                # The call that needs this step will meet its failure again, and report it.
                with suppress(Exception):
                    self._steps.pop(0)()

        loader = threading.Thread(target=load)
        loader.start()
        try:
            yield
        finally:
            is_over.set()
            loader.join()


def _find_sandbox() -> None:
    import_module("kodik_cli.jobs.jobs")
    import_module("kodik_cli.sandbox.choice").detect_backend()
