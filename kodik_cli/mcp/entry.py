"""One server's entry, in the spellings of Claude Code, Cursor and Codex."""

import json
import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, ValidationError, model_validator

from kodik_cli.atomic import write_atomically
from kodik_cli.errors import ConflictError, NotFoundError, UsageError
from kodik_cli.mcp.config import Server, ServerFile, profile_file, read_file
from kodik_cli.profile.locks import locked
from kodik_cli.profile.paths import Profile
from kodik_cli.profile.trusted_files import Trust
from kodik_cli.text import valid_unicode

_VARIABLE = re.compile(r"\$\{(?:env:)?([A-Za-z_]\w*|input:[^${}]*)(?::-([^${}]*))?\}")
_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASSWORD", re.IGNORECASE)
_LONGEST_WAIT = 86_400
# They are read elsewhere, or mean nothing to a client.
_QUIET_KEYS = ("disabled", "enabled", "description")


def _spelled(*names: str) -> Any:
    return Field(None, validation_alias=AliasChoices(*names))


class _Model(BaseModel):
    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, given: object) -> object:
        if not isinstance(given, dict):
            raise ValueError("it must be an object")
        return {name: value for name, value in given.items() if value is not None}


class OAuth(_Model):
    """Names the client, where the authorization server lets none register itself."""

    client_id: str | None = _spelled("clientId", "CLIENT_ID")
    client_secret: str | None = _spelled("clientSecret", "CLIENT_SECRET")
    client_metadata_url: str | None = _spelled("clientMetadataUrl")
    callback_port: int | None = _spelled("callbackPort")
    issuer: str | None = None
    scopes: list[str] | str | None = None


class ServerEntry(_Model):
    type: Literal["stdio", "http", "streamable-http", "streamableHttp", "sse"] | None = None
    command: str = ""
    args: list[str] = []
    env: dict[str, str | bool] = {}
    cwd: str = ""
    url: str = ""
    headers: dict[str, str] = {}
    oauth: OAuth | None = _spelled("oauth", "auth")
    startup_timeout_sec: float = Field(30, gt=0, le=_LONGEST_WAIT)
    tool_timeout_sec: float = Field(120, gt=0, le=_LONGEST_WAIT)

    @model_validator(mode="after")
    def _has_one_transport(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError('it needs either "command" or "url"')
        if self.type and (self.type == "stdio") != bool(self.command):
            raise ValueError(f'the type {self.type} needs "{"url" if self.command else "command"}"')
        return self

    @property
    def transport(self) -> str:
        return "stdio" if self.command else "sse" if self.type == "sse" else "http"

    @property
    def target(self) -> str:
        return self.url or shlex.join([self.command, *self.args])

    @property
    def variables(self) -> dict[str, str]:
        return {k: str(v).lower() if isinstance(v, bool) else v for k, v in self.env.items()}

    @property
    def ignored_keys(self) -> list[str]:
        return [key for key in self.model_extra or () if key not in _QUIET_KEYS]

    def describe(self) -> str:
        """Return all that decides what runs, and what is sent where."""
        if self.url:
            sent = [f"{name}: {value}" for name, value in self.headers.items()]
            if self.oauth:
                sent.append(f"oauth {self.oauth.model_dump_json(exclude_none=True)}")
            return f"connects to {self.url}" + (f" with {', '.join(sent)}" if sent else "")
        variables = "".join(f"{k}={shlex.quote(v)} " for k, v in self.variables.items())
        return f"runs {variables}{self.target}" + (f" in {self.cwd}" if self.cwd else "")


def written_entry(server: Server) -> ServerEntry:
    """Return the entry with its variables as written, so that it shows none of their values."""
    return _validate(server, server.entry)


def usable_entry(server: Server) -> tuple[ServerEntry, list[str]]:
    """Return the entry with its variables filled in, and the values that no message may show."""
    written_entry(server)
    root, taken = str(server.root), []
    places = {
        **dict.fromkeys(("workspaceFolder", "CLAUDE_PROJECT_DIR"), root),
        "workspaceFolderBasename": server.root.name,
        "userHome": str(Path.home()),
    }

    def value_of(match: re.Match[str]) -> str:
        name, default = match.groups()
        if name in places:
            return places[name]
        if value := os.environ.get(name):
            taken.append(value)
        elif default is None and value is None:
            raise _unusable(server, f"the variable {name} is not set")
        return value or default or ""

    def fill(part: Any) -> Any:
        if isinstance(part, Mapping):
            return {key: fill(member) for key, member in part.items()}
        if isinstance(part, list):
            return list(map(fill, part))
        return _VARIABLE.sub(value_of, part) if isinstance(part, str) else part

    entry = _validate(server, fill(server.entry))
    if entry.url and not re.match(r"https?://[^/\s]", entry.url, re.IGNORECASE):
        raise _unusable(server, "its url must start with http:// or https://")
    # A token that was read from a file often ends in a line break.
    entry.headers = {name: value.strip() for name, value in entry.headers.items()}
    for name, value in entry.headers.items():
        if not (value.isascii() and value.isprintable()):
            raise _unusable(server, f"the header {name} has a character that HTTP does not allow")
    taken += (value for name, value in entry.variables.items() if _SECRET_NAME.search(name))
    taken += (value.rpartition(" ")[2] for value in entry.headers.values())
    return entry, [value.strip() for value in taken if not os.path.exists(value)]


def _validate(server: Server, entry: object) -> ServerEntry:
    try:
        return ServerEntry.model_validate(entry)
    except ValidationError as error:
        fault = error.errors()[0]
        place, said = ".".join(map(str, fault["loc"][:2])), fault["msg"]
        problem = said.removeprefix("Value error, ")
        raise _unusable(server, f"{place}: {problem}" if place else problem) from None


def _unusable(server: Server, problem: str) -> UsageError:
    return UsageError(f"The MCP server {server.name} in {server.source} cannot be used: {problem}.")


def write_server(
    profile: Profile, root: Path, path: Path, name: str, entry: dict[str, Any] | None
) -> None:
    """Write a server's entry to the file. None removes it."""
    profile.create()
    is_own = path == profile_file(profile)
    with locked(profile.root / "config.lock"):
        file = read_file(path) if os.path.lexists(path) else ServerFile(path, "", {})
        had_servers = bool(file.entries)
        if entry is None:
            if name not in file.entries:
                raise NotFoundError(f"{path} has no server {name!r}.")
            del file.entries[name]
        elif file.entries.setdefault(name, entry) != entry:
            raise ConflictError(f"{path} has another server {name}. Remove that one first.")
        text = valid_unicode(json.dumps(file.document, indent=2, ensure_ascii=False)) + "\n"
        write_atomically(path, text.encode(), mode=0o600 if is_own else 0o666)
        if is_own:
            return
        if had_servers:
            Trust(profile, root).follow_edit(path, file.text, text)
        else:
            # It holds nothing but what the user has just typed.
            Trust(profile, root).add(path, text)
