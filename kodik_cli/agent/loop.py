"""The loop: ask the model, run its calls, and go on until the work may end."""

from collections.abc import Callable

from kodik_cli.agent.agent import Agent
from kodik_cli.agent.supervisor import MainSupervisor, Supervisor
from kodik_cli.errors import ProviderError
from kodik_cli.messages import Reply

_MAX_RETRIES = 2


class UnfinishedError(ProviderError):
    """The model's replies are of no use, though its server works."""


def run_loop(
    agent: Agent, supervisor: Supervisor, steer: Callable[[], bool] = lambda: False
) -> str:
    """Return the answer. `steer` records what the user has said meanwhile, and tells if it did."""
    try:
        while True:
            answer = _until_answer(agent, supervisor, steer)
            if not steer():
                return answer
    finally:
        if agent.hooks:
            agent.hooks.finish()


def _until_answer(agent: Agent, supervisor: Supervisor, steer: Callable[[], bool]) -> str:
    beginning, retries = "", 0
    while True:
        if not beginning:
            steer()
        reply = agent.ask_model(continues=bool(beginning.strip()))
        if reply.stop == "refusal":
            raise ProviderError(f"The model refused to answer. {reply.message.text}".strip())
        if reply.message.calls:
            beginning, retries = "", 0
            agent.run_calls(reply, supervisor)
            answer = supervisor.answer_after_calls(reply)
            if answer is not None and not _is_reopened(agent, supervisor, answer):
                return answer
            continue
        text = beginning + reply.message.text
        has_written_call = agent.find_written_call(text) is not None
        is_prose = reply.stop != "pause" and not has_written_call
        if is_prose and (
            answer := supervisor.answer_in_prose(agent.dispatch, text, agent.has_forged)
        ):
            if not _is_reopened(agent, supervisor, answer):
                return answer
            beginning, retries = "", 0
        elif reply.stop == "pause":
            beginning = text
        elif reply.stop == "length" and not reply.message.text.strip():
            retries += 1
            agent.tell(_ask_for_less_thought(retries))
        elif reply.stop == "length" or not text.strip():
            beginning, retries = text, retries + 1
            agent.tell(_ask_for_the_rest(reply, retries))
        elif has_written_call:
            beginning, retries = "", retries + 1
            agent.tell(_ask_for_a_real_call(retries))
        elif steer():
            beginning, retries = "", 0
        elif objection := _review(agent, supervisor, text.strip("\n")):
            beginning, retries = "", 0
            agent.tell(objection)
        else:
            return text.strip("\n")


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


def _is_reopened(agent: Agent, supervisor: Supervisor, answer: str) -> bool:
    """Tell whether a Stop hook sends a plan back. A question is left for the user to answer."""
    if not (agent.hooks and isinstance(supervisor, MainSupervisor)):
        return False
    is_final = supervisor.is_final
    if objection := agent.hooks.objection_to_stopping(answer, agent.gate, is_final=is_final):
        supervisor.reopen()
        agent.tell(objection)
    return bool(objection)


def _ask_for_a_real_call(retries: int) -> str:
    if retries > _MAX_RETRIES:
        raise UnfinishedError(
            "The model kept writing tool calls as text that kodik cannot run. Check that its "
            "server parses this model's tool calls, or try another model."
        )
    return (
        "Your reply holds a tool call as text, and nothing was run. Make it as a real tool call, "
        "with nothing after it. If it is only an example, put it in a code fence."
    )


def _ask_for_less_thought(retries: int) -> str:
    if retries > 1:
        raise UnfinishedError(
            "The model used up its output before it answered. Raise the setting "
            "max_output_tokens, or lower --reasoning."
        )
    return (
        "The output limit ended your reply before any text or call came out. "
        "Think less, and act in smaller steps."
    )


def _ask_for_the_rest(reply: Reply, retries: int) -> str:
    was_cut = reply.stop == "length"
    if retries > _MAX_RETRIES:
        fault = "kept running into its output limit" if was_cut else "kept sending empty replies"
        raise UnfinishedError(f"The model {fault}. Ask for less at once, or try another model.")
    if was_cut:
        return "The output limit cut your reply off. Go on from exactly where it stopped."
    return "Your reply was empty. Go on with the task, or give your answer."
