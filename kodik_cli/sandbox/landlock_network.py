"""The turn's own network under Landlock, where the kernel allows one."""

import os

from kodik_cli.processes.programs import system_program
from kodik_cli.sandbox import kernel
from kodik_cli.sandbox.backend import OnRefused
from kodik_cli.sandbox.namespace import Namespace
from kodik_cli.sandbox.network import PrivateNetwork


class OwnNetwork(PrivateNetwork):
    """Joined by descriptors, since Landlock keeps a command from the holder's files in /proc."""

    def __init__(self, namespace: Namespace, on_refused: OnRefused) -> None:
        super().__init__(namespace, on_refused)
        self._user, self._net = (
            os.open(f"/proc/{namespace.pid}/ns/{kind}", os.O_RDONLY) for kind in ("user", "net")
        )

    @classmethod
    def make(cls, on_refused: OnRefused) -> "OwnNetwork | None":
        if os.getuid() and not os.path.exists(system_program("nsenter")):
            return None
        namespace = Namespace()
        if namespace.is_held():
            return cls(namespace, on_refused)
        namespace.close()
        return None

    def enter(self) -> tuple[list[str], list[int]]:
        """Join with this thread, or give the words that join and the descriptors they need."""
        if os.getuid() == 0:
            kernel.join_network(self._net)
            return [], []
        files = [f"--user=/proc/self/fd/{self._user}", f"--net=/proc/self/fd/{self._net}"]
        words = [system_program("nsenter"), *files, "--preserve-credentials", "--"]
        return words, [self._user, self._net]

    def close(self) -> None:
        os.close(self._user)
        os.close(self._net)
        super().close()
