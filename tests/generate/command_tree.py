"""The commands as their parsers describe them."""

from kodik_cli.commands.base import Invocation
from kodik_cli.commands.tree import COMMANDS, build_command, verbs_of


def described_verbs():
    """Each (command, verb's name, Verb, parser). A command without verbs has the name ""."""
    for command in COMMANDS:
        for name, verb in verbs_of(command).items():
            yield command, name, verb, build_command(verb, Invocation())
