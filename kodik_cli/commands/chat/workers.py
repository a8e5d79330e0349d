"""The threads in which a chat's turns and commands run, so that the prompt stays free."""

import threading
from collections.abc import Callable

from kodik_cli.cancel import Cancelled, CancelToken
from kodik_cli.errors import explain
from kodik_cli.events import Emit, Notice


class Workers:
    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self._running: dict[threading.Thread, CancelToken] = {}

    def __len__(self) -> int:
        return len(self._running)

    def start(
        self, work: Callable[[CancelToken], object], on_failure: Callable[[], None] = lambda: None
    ) -> threading.Thread:
        def run() -> None:
            try:
                work(cancel)
            except (Exception, Cancelled) as error:
                if isinstance(error, Exception):
                    self._emit(Notice(str(explain(error)), "warning"))
                on_failure()
            finally:
                del self._running[worker]

        cancel, worker = CancelToken(), threading.Thread(target=run)
        self._running[worker] = cancel
        worker.start()
        return worker

    def stop(self, *, but: threading.Thread | None = None) -> list[threading.Thread]:
        stopped = {
            worker: cancel for worker, cancel in dict(self._running).items() if worker != but
        }
        for cancel in stopped.values():
            cancel.cancel("stop")
        return list(stopped)

    def end_others(self) -> None:
        for worker in self.stop(but=threading.current_thread()):
            worker.join()
