"""Failures that kodik can explain. Each kind has its exit code and its code in JSON."""


class KodikError(Exception):
    """The message names the cause and what to do, in a line or two."""

    exit_code = 1
    code = "failed"


class ProviderError(KodikError):
    code = "provider"
    # The `Usage` of the replies that broke off, which is paid for all the same.
    usage: object = None


class OutageError(ProviderError):
    """The provider is down or busy, whatever the request. That passes by itself."""


class AccountError(ProviderError):
    """No request to the model can succeed until somebody sees to the key, credit or settings."""


class ProgramError(KodikError):
    """The program that worked on a copy has failed."""

    code = "program"


class ContextOverflowError(ProviderError):
    code = "context_overflow"


class StorageError(KodikError):
    code = "storage"


class ToolError(KodikError):
    """A call that went wrong in a way that the model can act on; the message is its result."""

    code = "tool"


class UsageError(KodikError):
    exit_code = 2
    code = "usage"


class PriceError(UsageError):
    """A limit of cost cannot be held until somebody states the model's price."""


class NotFoundError(KodikError):
    exit_code = 3
    code = "not_found"


class ConflictError(KodikError):
    exit_code = 6
    code = "conflict"


class LimitError(KodikError):
    exit_code = 7
    code = "limit"


class UnverifiedError(KodikError):
    exit_code = 8
    code = "unverified"


def explain(error: Exception) -> KodikError:
    """Any failure, as one that can be shown without a traceback."""
    import logging
    import sqlite3

    if not isinstance(error, ToolError):
        # `--verbose` listens here.
        logging.getLogger(__name__).debug("", exc_info=error)
    if isinstance(error, KodikError):
        return error
    if isinstance(error, OSError):
        place = f"{error.filename}: " if error.filename else ""
        return StorageError(f"{place}{error.strerror or error}.")
    if type(error) in (sqlite3.OperationalError, sqlite3.DatabaseError):
        return StorageError(f"The profile's database failed: {error}. {sqlite_cure(error)}")
    return KodikError(f"A bug in kodik: {error!r}. Run it again with --verbose for the traceback.")


def sqlite_cure(error: Exception) -> str:
    import sqlite3

    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if "no such module: fts5" in str(error):
        return (
            f"This Python's SQLite ({sqlite3.sqlite_version}) was built without FTS5, which kodik "
            "needs. Install kodik with another Python."
        )
    if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
        return "Check the disk's free space; `kodik checkpoint gc` frees some."
    if code == sqlite3.SQLITE_BUSY:
        return "Another process holds it. If that one is suspended, resume it or end it."
    return "Run `kodik doctor`."
