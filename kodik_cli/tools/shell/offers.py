"""After the sandbox has stopped a command: what the user could allow so that it works."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from kodik_cli.permissions.grants import NETWORK, folder_grant, host_grant, nearest_folder
from kodik_cli.ports import Offer
from kodik_cli.sandbox.layout import Layout, access_to

_REFUSED_WRITE = re.compile(r"Read-only file system|\bEROFS\b")
# Landlock says this of reads and writes alike.
_DENIED = re.compile(r"Permission denied|\bEACCES\b")
_PATH = re.compile(r"""['"‘](/[^'"’\n]+)['"’]|(?<![\w./])(/[^\s'"`:]+)""")
_EXAMINED = 8000


def offer_for(output: str, refused: Sequence[str], layout: Layout, *, mounts: bool) -> Offer | None:
    if refused:
        reason = f"The command failed after the sandbox refused it {', '.join(refused)}."
        return Offer(reason, (host_grant(refused), NETWORK))
    for line in filter(
        (_REFUSED_WRITE if mounts else _DENIED).search, output[-_EXAMINED:].split("\n")
    ):
        # The first path is often the program's own.
        for quoted, bare in _PATH.findall(line)[-1:]:
            folder = nearest_folder(path := Path(os.path.realpath(quoted or bare)))
            is_read_only = access_to(path, layout.rules()) == "read"
            if is_read_only and not path.is_relative_to(layout.root) and os.access(folder, os.W_OK):
                reason = f"The command failed because the sandbox does not let it write {path}."
                return Offer(reason, (folder_grant(folder),))
    return None
