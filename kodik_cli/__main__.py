"""The entry point. What must answer at once is served before the command machinery loads."""

import atexit
import gc
import os
import sys

from kodik_cli import __version__


def main() -> None:
    # Imports make many objects and no garbage.
    gc.set_threshold(100_000)
    exit_codes: list[int] = []
    # Registered first, it runs last: after other threads have ended and all else has cleaned up.
    atexit.register(_leave, exit_codes)
    try:
        exit_codes.append(_run(sys.argv[1:]))
        sys.exit(exit_codes[0])
    except KeyboardInterrupt:
        # Ctrl-C came before any command was there to handle it.
        sys.exit(130)


def _leave(exit_codes: list[int]) -> None:
    """Python would go on to free every object, which takes milliseconds and changes nothing."""
    if exit_codes:
        for stream in filter(None, (sys.stdout, sys.stderr)):
            stream.flush()
        os._exit(exit_codes[0])


def _run(arguments: list[str]) -> int:
    if arguments == ["--version"]:
        sys.stdout.write(f"kodik {__version__}\n")
        return 0
    if sys.platform == "win32":
        sys.stderr.write(
            "kodik does not run on Windows itself. Run `wsl --install`, and install kodik there.\n"
        )
        return 1
    if arguments[:1] == ["__complete"]:
        from kodik_cli.commands.completers.shells import answer_shell

        return answer_shell(*arguments[1:])
    if "mentions" in arguments and "complete" in arguments:
        from kodik_cli.commands.completers.shells import answer_mentions_complete

        if (exit_code := answer_mentions_complete(arguments)) is not None:
            return exit_code
    from kodik_cli.commands.main import run

    return run(arguments)


if __name__ == "__main__":
    main()
