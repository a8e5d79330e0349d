from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp

from kodik_cli.codec import dumps
from kodik_cli.commands.base import option, refuse_clashes, verb
from kodik_cli.commands.sending import STEER, MessageOptions, Sending, SessionChoice, parse_slash
from kodik_cli.commands.turn_options import WORDS, AgentOptions, OutcomeOptions, turn_options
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

_CODE_ONLY = "Answer with the code in one fenced block, and put nothing else in a block."


@value
class RunOptions:
    ephemeral: bool = option("--ephemeral", "Keep no session.")
    detach: bool = option("--detach", "Print the session's id and go on in the background.")
    now: bool = option("--now", "Stop a running turn, and pass its queue.")
    steer: bool = STEER
    no_queue: bool = option("--no-queue", "Exit 6 if the session is busy.")
    code: bool = option("--code", "Print only the answer's code, ready for a pipe.")
    events: bool = option("--events", "Print events as JSON Lines.")
    dry_run: bool = option("--dry-run", "Show the request; send and store nothing.")


class AskCommand(Sending):
    @verb(
        'kodik ask --mode debug "why fails" @src/api.py#L34-L56',
        'pytest 2>&1 | kodik ask "fix this" --check "pytest -x"',
        "kodik ask 'fix the upload' --check pytest --protect 'tests/**' --attempts 3",
        'kodik ask --code "a .gitignore for Python" > .gitignore',
        'kodik ask -c "now add a test" --json | jq .changed_files',
    )
    def __call__(
        self,
        words: list[str] = WORDS,
        *,
        message: MessageOptions,
        agent: AgentOptions,
        choice: SessionChoice,
        outcome: OutcomeOptions,
        run: RunOptions,
    ) -> int:
        """Run one turn of the agent.

        The words are joined into the message, and piped input goes with it as data. Stdout gets the
        final answer alone. On a busy session the message is queued, and waits for its own answer.
        """
        self._refuse_clashes(run, choice, outcome)
        waits = outcome.wait_approval or run.detach
        options = turn_options(self.options, agent, outcome, wait_approval=waits)
        if options.mode == "review" and not (words or message.prompt_file):
            words = [REVIEW_MESSAGE]

        def command(slash: str) -> int:
            if run.dry_run or run.ephemeral:
                raise UsageError(f"{slash} takes neither --dry-run nor --ephemeral.")
            reference = choice.name if choice.session is None else choice.session
            return self.run_slash(self.session(reference), slash, options)

        # Before the draft is read, so that a command does not wait for stdin.
        if slash := parse_slash(words):
            return command(slash)
        with ExitStack() as stack:
            keeps_nothing = run.ephemeral or (run.dry_run and choice == SessionChoice())
            target = self._scratch_target(stack) if keeps_nothing else self.target_for(choice)
            ui = stack.enter_context(open_turn_ui(self.output, self.cancel, code_only=run.code))
            timeout = options.budget.seconds
            draft = self.read_draft(target, words, message, ui.emit, timeout, store=not run.dry_run)
            if slash := parse_slash([draft.text]):
                return command(slash)
            if run.code and not draft.text.startswith("/"):
                draft = replace(draft, text=f"{draft.text}\n\n{_CODE_ONLY}".lstrip())
            if run.dry_run:
                return self._dry_run(target, draft, options, ui)
            how = SendOptions(run.detach, run.now, stays=ui.is_watched, steers=run.steer)
            how = replace(how, may_queue=not run.no_queue)
            code = self.see_off(target, draft, options, how, ui)
            return code or int(isinstance(ui.emit, CodeRenderer) and not ui.emit.has_code)

    def _scratch_target(self, stack: ExitStack) -> Target:
        from kodik_cli.processes.process import Watchdog

        directory = Path(mkdtemp(prefix="kodik-")).resolve()
        # The watchdog removes the folder, even if kodik is killed.
        stack.enter_context(closing(Watchdog(directory)))
        profile = self.profile.with_scratch(directory)
        handle = SessionHandle(profile, Database.in_memory(), new_id(), is_kept=False)
        return Target(handle, self.root, is_new=True)

    def _dry_run(self, target: Target, draft: Draft, options: TurnOptions, ui: TurnUI) -> int:
        from kodik_cli.runtime.single_call import dry_run

        report = dry_run(target, draft, options, self.cancel, ui.emit)
        ui.emit.close()
        sizes = [*report["sizes"].items(), ("total", report["bytes"])]
        lines = [f"{source:20}{size:>9,} bytes" for source, size in sizes]
        lines.append(f"About {report['estimated_tokens']:,} tokens for {report['model']}.")
        self.output.result(report, "\n".join((dumps(report["request"], indent=2), "", *lines)))
        return 0

    def _refuse_clashes(self, run: RunOptions, choice: SessionChoice, how: OutcomeOptions) -> None:
        json, has_no_text = self.output.json, run.events or run.detach
        clashes = {
            "--ephemeral keeps no session, so it takes none of -c, -s, --name and --detach.": (
                run.ephemeral and (run.detach or choice != SessionChoice())
            ),
            "--ephemeral keeps no attempt, so it does not take --no-apply.": (
                run.ephemeral and how.no_apply
            ),
            "Give only one of --now, --steer and --no-queue.": (
                run.now + run.steer + run.no_queue > 1
            ),
            "Give only one of --json and --events.": run.events and json,
            "--code takes none of --json, --events and --detach.": (
                run.code and (json or has_no_text)
            ),
            "--dry-run takes neither --events nor --detach.": run.dry_run and has_no_text,
            "Give only one of --code and --schema.": run.code and how.schema,
        }
        refuse_clashes(clashes)
