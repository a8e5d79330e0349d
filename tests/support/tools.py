"""Running one tool in process, short of the gate."""

from dataclasses import replace

from kodik_cli.cancel import CancelToken
from kodik_cli.events import ignore
from kodik_cli.profile.settings import Settings
from kodik_cli.tools.context import RESULT_BYTES, ToolContext
from kodik_cli.tools.definition import builtin_tools


class Toolbox:
    def __init__(self, workspace, profile, **changes):
        self.read_hashes = {}
        self.authorized = []
        context = ToolContext(
            workspace=workspace,
            profile=profile,
            settings=Settings(),
            cwd=workspace.root,
            mode="code",
            project_context=True,
            cancel=CancelToken(),
            emit=ignore,
            result_bytes=RESULT_BYTES,
            read_hashes=self.read_hashes,
            deferred={},
            jobs=None,
            authorize=self.authorized.append,
            spawn=None,
            person=None,
        )
        self.context = replace(context, **changes)

    def __call__(self, tool, /, **arguments):
        call = builtin_tools()[tool].load().model_validate(arguments)
        call.effects(self.context)
        output = call.run(self.context)
        self.read_hashes.update(output.read_hashes)
        return output
