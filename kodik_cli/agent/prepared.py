"""What a turn is given before it begins, with its answer's schema, and what its parts share."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from kodik_cli.agent.meter import BYTES_PER_TOKEN, Meter
from kodik_cli.cancel import CancelToken
from kodik_cli.codec import dumps, load_json
from kodik_cli.context.prompt_context import PromptContext
from kodik_cli.errors import UsageError
from kodik_cli.events import Emit
from kodik_cli.messages import ToolOutput
from kodik_cli.options import ResolvedOptions
from kodik_cli.ports import Model, Need
from kodik_cli.sessions.records import Prompt
from kodik_cli.sessions.state import TurnLog
from kodik_cli.text import fence, one_line
from kodik_cli.tools.context import RESULT_BYTES, Environment
from kodik_cli.tools.definition import ToolSource
from kodik_cli.tools.gate import Gate
from kodik_cli.tools.toolset import Toolset
from kodik_cli.values import value

if TYPE_CHECKING:
    from kodik_cli.hooks.runner import Hooks
    from kodik_cli.tools.mcp_source import McpServers

_RESULT_SHARE_OF_WINDOW = 0.18


class AnswerSchema:
    def __init__(self, schema: dict[str, Any]) -> None:
        from jsonschema import SchemaError, validators
        from referencing import Registry
        from referencing.exceptions import Unresolvable

        validator = validators.validator_for(schema)
        try:
            validator.check_schema(schema)
        except SchemaError as error:
            raise UsageError(f"--schema is not a valid JSON Schema: {error.message}.") from None
        except RecursionError:
            raise UsageError("--schema is nested too deeply to be checked.") from None
        text = dumps(schema)
        # With an `$id`, only validating can tell which references lead to other documents.
        if '"$id":' not in text and (elsewhere := re.search(r'"\$ref":"([^"#][^"]*)"', text)):
            raise UsageError(f"--schema refers to {elsewhere[1]}, which it does not hold.")
        self._schema = schema
        # An empty registry keeps a `$ref` from being fetched over the network.
        self._validator = validator(schema, registry=Registry())
        try:
            with suppress(Unresolvable):
                self._validator.is_valid(None)
        except RecursionError:
            raise UsageError("--schema has a $ref that leads back to itself.") from None

    @property
    def instruction(self) -> str:
        lead = "Your final answer must be one JSON value, and nothing else, that fits this schema:"
        return f"{lead}\n{fence(dumps(self._schema), 'json')}"

    def errors(self, answer: str) -> str:
        from referencing.exceptions import Unresolvable

        try:
            faults = list(self._validator.iter_errors(parse_answer(answer)))
        except ValueError as error:
            return f"it is not JSON ({error})"
        except Unresolvable as error:
            raise UsageError(f"--schema refers to {error.ref}, which it does not hold.") from None
        except RecursionError:
            return "it is nested too deeply to be checked, or the schema's $ref never ends"
        return "; ".join(
            f"{fault.json_path}: {one_line(fault.message, 200)}" for fault in faults[:8]
        )


def parse_answer(answer: str) -> Any:
    """Return the answer's JSON, which models like to put in a code block even when told not to."""
    block = re.fullmatch(r"(?s)[^`{\[\"]*```\w*\n(.*)\n```[^`]*", answer)
    return load_json(block[1] if block else answer, parse_constant=_refuse)


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not allowed")


@value
class PreparedTurn:
    env: Environment
    options: ResolvedOptions
    mode: str
    model: Model
    prompt_context: PromptContext
    tool_sources: tuple[ToolSource, ...]
    schema: AnswerSchema | None
    prompt: Prompt
    # Those of the message's `/command`, which run before the model is asked.
    inline_commands: tuple[str, ...] = ()
    hooks: "Hooks | None" = None
    # kodik's own words at the end of the prompt.
    remarks: str = ""
    mcp: "McpServers | None" = None
    # Runs the named sub-agent on a copy, toward a goal. A turn that is in a copy has none.
    run_apart: "Callable[[AgentContext, str, str], ToolOutput] | None" = None
    # The sub-agent that does all of this turn's work.
    delegate: str = ""

    @property
    def result_bytes(self) -> int:
        return min(RESULT_BYTES, int(self.model.window * BYTES_PER_TOKEN * _RESULT_SHARE_OF_WINDOW))

    def toolset(self, *, is_main: bool) -> Toolset:
        lacking: dict[Need, str] = {}
        if not self.options.memory:
            lacking["memory"] = "memory is off"
        if not self.prompt_context.has_skills:
            lacking["skills"] = "there are no skills"
        if self.options.no_input:
            reason = "nobody can answer, so state your assumptions and go on"
            lacking["user"] = lacking["learner"] = reason
        if not self.options.check:
            lacking["check"] = "the turn has no check"
        if not is_main:
            lacking["main_agent"] = "a sub-agent may not use it"
        sources = self.tool_sources
        if is_main and (defined := self.prompt_context.agent_types):
            from kodik_cli.tools.agent_tools import offering

            sources += (offering(defined, self.prompt_context.agent_list()),)
        settings, without = self.env.settings, self.options.without
        return Toolset(sources, self.mode, self.model, settings, without, lacking)


class AgentContext(NamedTuple):
    """A sub-agent has a log of its own, and its parent's gate and meter."""

    turn: PreparedTurn
    log: TurnLog
    gate: Gate
    meter: Meter
    cancel: CancelToken
    emit: Emit
