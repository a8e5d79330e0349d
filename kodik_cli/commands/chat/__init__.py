import os
import sys

from kodik_cli.commands.base import verb
from kodik_cli.commands.sending import Sending, SessionChoice, draft_for
from kodik_cli.commands.turn_options import WORDS, AgentOptions, OutcomeOptions, turn_options
from kodik_cli.context.capture import read_piped
from kodik_cli.errors import UsageError
from kodik_cli.events import ignore
from kodik_cli.providers.select import lacks_model
from kodik_cli.ui.output import is_terminal


class ChatCommand(Sending):
    @verb(
        "kodik chat",
        "kodik chat -c --mode plan",
        'pytest 2>&1 | kodik chat "fix this" --check pytest',
    )
    def __call__(
        self,
        words: list[str] = WORDS,
        *,
        agent: AgentOptions,
        choice: SessionChoice,
        outcome: OutcomeOptions,
    ) -> None:
        """Talk to the agent in a prompt loop.

        The words are the first message, and piped input goes with it.

        @ opens the menu of mentions, / that of commands and skills, and ! runs a command of your
        own. While the agent works, Enter queues a message and Ctrl-S steers the turn with it. Esc
        sends the queue at once, and Esc twice stops a turn.
        """
        from kodik_cli.commands.chat.loop import run_chat
        from kodik_cli.commands.chat.state import ChatState

        if not is_terminal(sys.stdout) or self.output.json or self.output.no_input:
            raise UsageError(
                "`kodik chat` needs a person at a terminal. In a script, use `kodik ask`."
            )
        options, target = turn_options(self.options, agent, outcome), self.target_for(choice)
        # A mention that names nothing is an error now, while the line is easy to correct.
        first = draft_for(target, words, ignore, store=False, session_id=target.handle.id).text
        piped = read_piped(self.profile, self.cancel, self.output.emit)
        if not os.isatty(0):
            # Keys come from the terminal that stdout is. On macOS, /dev/tty cannot be polled.
            os.dup2(1, 0)
            sys.stdin = open(0, closefd=False)  # noqa: SIM115
        if lacks_model(options.model or target.handle.last_model(), self.settings, self.cancel):
            from kodik_cli.commands.login import LoginCommand

            self.output.note("kodik needs a model first. `kodik login` changes it later.")
            LoginCommand(self)(provider=None, model=None, base_url=None, api=None)
            del self.settings
        run_chat(self, ChatState(target, options, [piped] if piped else []), first)
