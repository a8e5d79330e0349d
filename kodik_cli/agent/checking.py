"""Running a command of the user's own, such as `--check`, as the turn's commands run."""

from typing import Literal

from kodik_cli.cancel import CancelToken
from kodik_cli.events import CallBegan, CallEnded, CallOutput, Emit
from kodik_cli.ports import Effects
from kodik_cli.providers.keys import redactor
from kodik_cli.sessions.store import new_id
from kodik_cli.text import tail, valid_unicode
from kodik_cli.tools.context import Environment
from kodik_cli.tools.gate import Gate
from kodik_cli.values import value

# A check that changes a protected file has proved nothing, whatever its exit code.
CheckStatus = Literal["passed", "failed", "changed_protected"]


@value
class CheckResult:
    status: CheckStatus
    command: str
    # The end of what it printed and, unless it passed, a last line that says why not.
    output: str

    @property
    def passed(self) -> bool:
        return self.status == "passed"


def run_check(
    command: str,
    gate: Gate,
    env: Environment,
    output_bytes: int,
    cancel: CancelToken,
    emit: Emit,
    label: str = "Check",
) -> CheckResult:
    """Run the command behind the gate, and show it as a call with the label in its title."""
    call_id, title, protection = new_id(), f"{label}: {command}", gate.protection
    emit(CallBegan(call_id, "check", {"command": command}, title))
    redact = redactor(env.settings)
    with gate.checkpoint(Effects(command=command)):
        repairs = protection and protection.repairs
        exit_code, output = gate.jobs().run(
            command, cancel, lambda text: emit(CallOutput(call_id, redact(text)))
        )
    output = redact(valid_unicode(tail(output, output_bytes)))
    status: CheckStatus = "failed" if exit_code else "passed"
    summary, ending = f"exit {exit_code}" if exit_code else "passed", f"exit code {exit_code}"
    if protection and protection.repairs != repairs:
        status = "changed_protected"
        summary, ending = "changed protected files", protection.remark()
    emit(CallEnded(call_id, "check", status == "passed", output, title, summary, ""))
    if status != "passed":
        output = f"{output}\n[{ending}]".lstrip("\n")
    return CheckResult(status, command, output)
