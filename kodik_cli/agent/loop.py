"""The loop: ask the model, run its calls, and go on until the work may end."""

from collections.abc import Callable
from typing import NamedTuple

from kodik_cli.agent.agent import Agent
from kodik_cli.agent.supervisor import MainSupervisor, Supervisor
from kodik_cli.errors import ProviderError


class _Slip(NamedTuple):
    """What the model is told of a useless reply, and the user once it has had its chances."""

    advice: str
    failure: str
    chances: int = 2


_CUT_OFF = _Slip(
    "The output limit cut your reply off. Go on from exactly where it stopped.",
    "kept running into its output limit. Ask for less at once, or try another model.",
)
_EMPTY = _Slip(
    "Your reply was empty. Go on with the task, or give your answer.",
    "kept sending empty replies. Ask for less at once, or try another model.",
)
_ONLY_THOUGHT = _Slip(
    "The output limit ended your reply before any text or call came out. "
    "Think less, and act in smaller steps.",
    "used up its output before it answered. Raise the setting max_output_tokens, or lower "
    "--reasoning.",
    chances=1,
)
_WRITTEN_CALL = _Slip(
    "Your reply holds a tool call as text, and nothing was run. Make it as a real tool call, "
    "with nothing after it. If it is only an example, put it in a code fence.",
    "kept writing tool calls as text that kodik cannot run. Check that its server parses this "
    "model's tool calls, or try another model.",
)


class UnfinishedError(ProviderError):
    """The model's replies are of no use, though its server works."""


def run_loop(
    agent: Agent, supervisor: Supervisor, steer: Callable[[], bool] = lambda: False
) -> str:
    """Return the answer. `steer` records what the user has said meanwhile, and tells if it did."""
    try:
        while True:
            if (answer := _take_step(agent, supervisor, steer)) is not None and not steer():
                return answer
    finally:
        if agent.hooks:
            agent.hooks.finish()


def _take_step(agent: Agent, supervisor: Supervisor, steer: Callable[[], bool]) -> str | None:
    """Ask until a reply is of use, and act on it. Return the answer if that ends the work."""
    beginning, retries = "", 0
    while True:
        if not beginning:
            steer()
        reply = agent.ask_model(continues=bool(beginning.strip()))
        if reply.stop == "refusal":
            raise ProviderError(f"The model refused to answer. {reply.message.text}".strip())
        if reply.message.calls:
            agent.run_calls(reply, supervisor)
            return _unless_reopened(agent, supervisor, supervisor.answer_after_calls(reply))
        text, was_cut = beginning + reply.message.text, reply.stop == "length"
        if reply.stop == "pause":
            beginning = text
            continue
        is_prose = agent.find_written_call(text) is None
        if is_prose and (
            answer := supervisor.answer_in_prose(agent.dispatch, text, agent.has_forged)
        ):
            return _unless_reopened(agent, supervisor, answer)
        if was_cut and not reply.message.text.strip():
            slip = _ONLY_THOUGHT
        elif was_cut or not text.strip():
            beginning, slip = text, _CUT_OFF if was_cut else _EMPTY
        elif not is_prose:
            beginning, slip = "", _WRITTEN_CALL
        else:
            break
        if (retries := retries + 1) > slip.chances:
            raise UnfinishedError(f"The model {slip.failure}")
        agent.tell(slip.advice)
    if steer():
        return None
    if objection := _review(agent, supervisor, answer := text.strip("\n")):
        agent.tell(objection)
    return None if objection else answer


def _review(agent: Agent, supervisor: Supervisor, answer: str) -> str | None:
    """Stop hooks come last, so that they hear only of an answer that would end the work."""
    objection = supervisor.review_answer(answer)
    if objection or not agent.hooks:
        return objection
    revision = agent.gate.changes.revision
    objection = agent.hooks.objection_to_stopping(answer, agent.gate)
    if objection or agent.gate.changes.revision == revision:
        return objection
    # A check that passed before a hook changed files says nothing of them now.
    return supervisor.review_answer(answer)


def _unless_reopened(agent: Agent, supervisor: Supervisor, answer: str | None) -> str | None:
    """A Stop hook may send a plan back. A question is left for the user to answer."""
    if answer is None or not (agent.hooks and isinstance(supervisor, MainSupervisor)):
        return answer
    is_final = supervisor.is_final
    if objection := agent.hooks.objection_to_stopping(answer, agent.gate, is_final=is_final):
        supervisor.reopen()
        agent.tell(objection)
    return None if objection else answer
