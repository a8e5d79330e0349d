from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp

from kodik_cli.codec import dumps
from kodik_cli.commands.invocation import Invocation
from kodik_cli.commands.parameters import Steer, member, refuse_clashes
from kodik_cli.commands.sending import (
    MessageOptions,
    SessionChoice,
    parse_slash,
    read_draft,
    refuse_stray_permissions,
    run_slash,
    send,
)
from kodik_cli.commands.tree import Verbs
from kodik_cli.commands.turn_options import (
    AgentOptions,
    OutcomeOptions,
    PermissionOptions,
    TurnFlags,
    Words,
    turn_options,
)
from kodik_cli.errors import UsageError
from kodik_cli.messages import Draft
from kodik_cli.options import REVIEW_MESSAGE, TurnOptions
from kodik_cli.profile.database import Database
from kodik_cli.runtime.delivery import SendOptions
from kodik_cli.runtime.handle import SessionHandle, Target
from kodik_cli.sessions.store import new_id
from kodik_cli.ui.renderers import CodeRenderer
from kodik_cli.ui.turn_ui import TurnUI, open_turn_ui
from kodik_cli.values import value

verbs = Verbs()

_CODE_ONLY = "Answer with the code in one fenced block, and put nothing else in a block."


@value
class RunOptions:
    ephemeral: bool = member("--ephemeral", "Keep no session.")
    detach: bool = member("--detach", "Print the session's id and go on in the background.")
    now: bool = member("--now", "Stop a running turn, and pass its queue.")
    steer: Steer = False
    no_queue: bool = member("--no-queue", "Exit 6 if the session is busy.")
    code: bool = member("--code", "Print only the answer's code, ready for a pipe.")
    events: bool = member("--events", "Print events as JSON Lines.")
    dry_run: bool = member("--dry-run", "Show the request; send and store nothing.")


@verbs.add(
    "",
    'kodik ask --mode debug "why fails" @src/api.py#L34-L56',
    'pytest 2>&1 | kodik ask "fix this" --check "pytest -x"',
    "kodik ask 'fix the upload' --check pytest --protect 'tests/**' --attempts 3",
    'kodik ask --code "a .gitignore for Python" > .gitignore',
    'kodik ask -c "now add a test" --json | jq .changed_files',
)
def ask(
    invocation: Invocation,
    words: Words = None,
    *,
    message: MessageOptions,
    agent: AgentOptions,
    choice: SessionChoice,
    permission: PermissionOptions,
    outcome: OutcomeOptions,
    run: RunOptions,
) -> int:
    """Run one turn of the agent.

    The words are joined into the message, and piped input goes with it as data. Stdout gets the
    final answer alone. On a busy session the message is queued, and waits for its own answer.
    """
    refuse_stray_permissions(invocation)
    _check_options(invocation, run, choice, outcome.attempt.no_apply)
    refuse_clashes({"Give only one of --code and --schema.": run.code and bool(outcome.schema)})
    if run.detach:
        permission = replace(permission, wait_approval=True)
    options = turn_options(invocation, TurnFlags(agent, permission, outcome))
    if options.mode == "review" and not (words or message.prompt_file):
        words = [REVIEW_MESSAGE]

    def command(slash: str) -> int:
        if run.dry_run or run.ephemeral:
            raise UsageError(f"{slash} takes neither --dry-run nor --ephemeral.")
        reference = choice.name if choice.session is None else choice.session
        return run_slash(invocation, invocation.session(reference), slash, options)

    # Before the draft is read, so that a command does not wait for stdin.
    if slash := parse_slash(words or ()):
        return command(slash)
    keeps_nothing = run.ephemeral or (run.dry_run and choice == SessionChoice())
    with (
        _scratch_target(invocation)
        if keeps_nothing
        else nullcontext(choice.target(invocation)) as target,
        open_turn_ui(invocation.output, invocation.cancel, code_only=run.code) as ui,
    ):
        draft = read_draft(
            invocation,
            target,
            words or (),
            message,
            ui.emit,
            options.budget.seconds,
            store=not run.dry_run,
        )
        if slash := parse_slash([draft.text]):
            return command(slash)
        if run.code and not draft.text.startswith("/"):
            draft = replace(draft, text=f"{draft.text}\n\n{_CODE_ONLY}".lstrip())
        if run.dry_run:
            return _show_dry_run(invocation, target, draft, options, ui)
        sending = SendOptions(
            run.detach, run.now, may_queue=not run.no_queue, stays=ui.is_watched, steers=run.steer
        )
        exit_code = send(invocation, target, draft, options, sending, ui)
        return exit_code or int(isinstance(ui.emit, CodeRenderer) and not ui.emit.has_code)


def _check_options(
    invocation: Invocation, run: RunOptions, choice: SessionChoice, no_apply: bool
) -> None:
    clashes = {
        "--ephemeral keeps no session, so it takes none of -c, -s, --name and --detach.": (
            run.ephemeral and (run.detach or choice != SessionChoice())
        ),
        "--ephemeral keeps no attempt, so it does not take --no-apply.": run.ephemeral and no_apply,
        "Give only one of --now, --steer and --no-queue.": run.now + run.steer + run.no_queue > 1,
        "Give only one of --json and --events.": run.events and invocation.output.json,
        "--code takes none of --json, --events and --detach.": run.code
        and (invocation.output.json or run.events or run.detach),
        "--dry-run takes neither --events nor --detach.": run.dry_run
        and (run.events or run.detach),
    }
    refuse_clashes(clashes)


@contextmanager
def _scratch_target(invocation: Invocation) -> Iterator[Target]:

    from kodik_cli.processes.process import Watchdog

    directory = Path(mkdtemp(prefix="kodik-")).resolve()
    # The watchdog removes the folder, even if kodik is killed.
    with closing(Watchdog(directory)):
        profile = invocation.profile.with_scratch(directory)
        handle = SessionHandle(profile, Database.in_memory(), new_id(), is_kept=False)
        yield Target(handle, invocation.workspace.root, is_new=True)


def _show_dry_run(
    invocation: Invocation, target: Target, draft: Draft, options: TurnOptions, ui: TurnUI
) -> int:
    from kodik_cli.runtime.single_call import dry_run

    report = dry_run(target, draft, options, invocation.cancel, ui.emit)
    ui.emit.close()
    sizes = [*report["sizes"].items(), ("total", report["bytes"])]
    lines = [f"{source:20}{size:>9,} bytes" for source, size in sizes]
    lines.append(f"About {report['estimated_tokens']:,} tokens for {report['model']}.")
    invocation.output.result(report, "\n".join((dumps(report["request"], indent=2), "", *lines)))
    return 0
