import sys

from kodik_cli.commands.base import Command, option, verb
from kodik_cli.commands.turn_options import TurnFlags, turn_options

_LOGIN = option("--login", "Run `kodik login` instead. An editor's sign-in adds this.")


class AcpCommand(Command):
    @verb("kodik acp", "kodik acp --mode plan --allow 'npm test'")
    def __call__(self, logs_in: bool = _LOGIN, *, flags: TurnFlags) -> None:
        """Serve the Agent Client Protocol, so that kodik runs inside an editor.

        The editor starts this command, and talks to it over stdin and stdout. The options apply to
        every message that it sends.
        """
        if logs_in:
            from kodik_cli.commands.login import LoginCommand

            LoginCommand(self)(provider=None, model=None, base_url=None, api=None)
            return
        from kodik_cli.acp.server import serve

        options = turn_options(self.options, flags)
        if sys.stdin.isatty():
            self.output.note("This command is for an editor to start. Ctrl-D ends it.")
        serve(self.profile, options)
