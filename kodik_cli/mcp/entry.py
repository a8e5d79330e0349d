"""One server's entry, in the spellings of Claude Code, Cursor, VS Code and Codex."""

import json
import os
import re
import shlex
from io import StringIO
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, ValidationError, model_validator

from kodik_cli.atomic import write_atomically
from kodik_cli.encoding import read_text
from kodik_cli.errors import ConflictError, NotFoundError, UsageError
from kodik_cli.json_files import without_comments
from kodik_cli.mcp.config import SWITCHES, Server, ServerFile, profile_file, read_file
from kodik_cli.processes.programs import outside_environment
from kodik_cli.profile.locks import locked
from kodik_cli.profile.paths import Profile
from kodik_cli.profile.trusted_files import Trust
from kodik_cli.text import valid_unicode
from kodik_cli.withholding.known import in_variables
from kodik_cli.withholding.shapes import find_shapes

_BRACED = r"\$\{(?:env:)?(?P<name>[A-Za-z_]\w*|/)(?::-(?P<default>[^${}]*))?\}"
_VARIABLE = rf"{_BRACED}|\$[A-Za-z_]\w*"
_SECRET_NAME = (
    r"(?i)(key|token|secret|passw(or)?d|pass|auth|authorization|cookie|credentials|\bpat|_pat)$"
)
_LONGEST_WAIT = 86_400
# They are read elsewhere, or mean nothing to a client.
_QUIET_KEYS = {*SWITCHES, "description", "name", "comment", "gallery", "version"}
_TYPES = {"local": "stdio", "remote": "http", "url": "http", "streamablehttp": "http"}


def _spelled(*names: str, default: object = None) -> Any:
    return Field(default, validation_alias=AliasChoices(*names))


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

    client_id: str | None = _spelled("clientId", "CLIENT_ID", "client_id")
    client_secret: str | None = _spelled("clientSecret", "CLIENT_SECRET")
    client_metadata_url: str | None = _spelled("clientMetadataUrl")
    callback_port: int | None = _spelled("callbackPort", "callback_port")
    issuer: str | None = None
    scopes: list[str] | str | None = None


class ServerEntry(_Model):
    type: Literal["stdio", "http", "sse"] | None = None
    command: str = ""
    args: list[str] = []
    env: dict[str, str | bool] = _spelled("env", "environment", default={})
    env_file: str | None = _spelled("envFile")
    # Names that Codex passes on, which here matters for the providers' keys.
    env_vars: list[Any] = []
    cwd: str = ""
    url: str = _spelled("url", "serverUrl", "httpUrl", default="")
    headers: dict[str, str] = _spelled("headers", "http_headers", default={})
    env_http_headers: dict[str, str] = {}
    bearer_token_env_var: str | None = None
    headers_helper: str | None = _spelled("headersHelper")
    oauth: OAuth | None = _spelled("oauth", "auth")
    startup_timeout_sec: float = Field(30, gt=0, le=_LONGEST_WAIT)
    tool_timeout_sec: float = Field(120, gt=0, le=_LONGEST_WAIT)

    @model_validator(mode="before")
    @classmethod
    def _respell(cls, given: Any) -> object:
        if not isinstance(given, dict):
            return given
        keys = dict(given)
        for name in ("type", "transport", "transportType"):
            if isinstance(keys.get(name), str):
                kind = re.sub("[-_]", "", keys.pop(name).strip().lower())
                keys["type"] = _TYPES.get(kind, kind)
        command, words = keys.get("command"), keys.get("args") or []
        # Cursor takes a whole command line. A path with a space in it is no such line.
        if isinstance(command, str) and not words and re.match(r"[\w.-]+\s+\S", command):
            command = shlex.split(command)
        if isinstance(command, list) and command and isinstance(words, list):
            keys["command"], keys["args"] = command[0], [*command[1:], *words]
        for name, own in (("timeout", "tool"), ("startup_timeout_ms", "startup")):
            if re.fullmatch(r"[1-9]\d*(\.\d+)?", str(keys.get(name))):
                wait = float(keys.pop(name))
                # Most agents count milliseconds, and Cline counts seconds.
                seconds = wait / 1000 if wait >= 1000 else wait
                keys.setdefault(f"{own}_timeout_sec", min(seconds, _LONGEST_WAIT))
        if isinstance(keys.get("oauth"), bool):
            del keys["oauth"]
        return keys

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
        extra = self.model_extra or {}
        return [k for k in extra if extra[k] and k not in _QUIET_KEYS and k[:1].isalpha()]

    def describe(self) -> str:
        """Return all that decides what runs, and what is sent where."""
        if self.url:
            sent = [f"{name}: {value}" for name, value in self.headers.items()]
            sent += (f"{name}: ${{{each}}}" for name, each in self.env_http_headers.items())
            if self.bearer_token_env_var:
                sent.append(f"the token ${{{self.bearer_token_env_var}}}")
            if self.headers_helper:
                sent.append(f"the headers that `{self.headers_helper}` prints")
            if self.oauth:
                sent.append(f"oauth {self.oauth.model_dump_json(exclude_none=True)}")
            return f"connects to {self.url}" + (f" with {', '.join(sent)}" if sent else "")
        variables = "".join(f"{k}={shlex.quote(v)} " for k, v in self.variables.items())
        given = ", ".join(map(str, filter(None, [self.env_file, *self.env_vars])))
        place = f" in {self.cwd}" if self.cwd else ""
        return f"runs {variables}{self.target}{place}" + (f" with {given}" if given else "")


def written_entry(server: Server) -> ServerEntry:
    """Return the entry with its variables as written, so that it shows none of their values."""
    try:
        return ServerEntry.model_validate(server.entry)
    except ValidationError as error:
        fault = error.errors()[0]
        place, said = ".".join(map(str, fault["loc"][:2])), fault["msg"]
        problem = said.removeprefix("Value error, ")
        raise _unusable(server, f"{place}: {problem}" if place else problem) from None


def usable_entry(server: Server) -> tuple[ServerEntry, list[str]]:
    """Return the entry with its variables filled in, and the values that no message may show."""
    entry, taken = written_entry(server), []
    places = {
        **dict.fromkeys(("workspaceFolder", "workspaceRoot", "cwd"), str(server.root)),
        **dict.fromkeys(("CLAUDE_PROJECT_DIR", "PWD"), str(server.root)),
        **dict.fromkeys(("pathSeparator", "/"), "/"),
        "workspaceFolderBasename": server.root.name,
        "userHome": str(Path.home()),
    }
    from_file: dict[str, str] = {}

    def value_of(match: re.Match[str]) -> str:
        name, default = match["name"] or match[0][1:], match["default"]
        if name in places:
            return places[name]
        if value := outside_environment().get(name, from_file.get(name)):
            taken.append(value)
        elif default is None and value is None:
            # A dollar sign inside other text may be a part of a password.
            if match["name"] or (name.isupper() and match.string.split()[-1] == match[0]):
                raise _unusable(server, f"the variable {name} is not set")
            return match[0]
        return value or default or ""

    def fill(text: str, pattern: str = _VARIABLE) -> str:
        filled = re.sub(pattern, value_of, text)
        return re.sub(r"^(-[\w-]+=)?~(?=/|$)", lambda m: (m[1] or "") + places["userHome"], filled)

    if entry.env_file:
        from_file = _read_variables(server, server.root / fill(entry.env_file))
    passed = {name: os.environ[name] for name in map(str, entry.env_vars) if name in os.environ}
    entry.env = {**passed, **from_file, **{k: fill(v) for k, v in entry.variables.items()}}
    # A shell fills in its own script, and quotes what it puts there.
    entry.args = [
        fill(word, _BRACED if re.fullmatch("-[a-z]?c", before) else _VARIABLE)
        for before, word in zip(["", *entry.args], entry.args, strict=False)
    ]
    for key in ("command", "cwd", "url"):
        setattr(entry, key, fill(getattr(entry, key).strip()))
    headers = entry.headers | {
        name: f"${{{each}}}" for name, each in entry.env_http_headers.items() if each in os.environ
    }
    if entry.bearer_token_env_var:
        headers["Authorization"] = f"Bearer ${{{entry.bearer_token_env_var}}}"
    # A token that was read from a file often ends in a line break.
    entry.headers = {name: fill(text).strip() for name, text in headers.items()}
    for name, given in entry.oauth or ():
        if isinstance(given, str | list):
            text = given if isinstance(given, str) else " ".join(map(str, given))
            setattr(entry.oauth, name, fill(text))
    if entry.url and not re.match(r"https?://[^/\s]", entry.url, re.IGNORECASE):
        raise _unusable(server, "its url must start with http:// or https://")
    for name, value in entry.headers.items():
        if not (value.isascii() and value.isprintable()):
            raise _unusable(server, f"the header {name} has a character that HTTP does not allow")
    taken += (v for k, v in entry.variables.items() if re.search("(?i)KEY|TOKEN|SECRET|PASS", k))
    taken += (value.rpartition(" ")[2] for value in entry.headers.values())
    return entry, [value.strip() for value in taken if not os.path.exists(value)]


def _read_variables(server: Server, path: Path) -> dict[str, str]:
    from dotenv import dotenv_values

    try:
        variables = dotenv_values(stream=StringIO(read_text(path)))
    except OSError as error:
        raise _unusable(server, f"its envFile {path} cannot be read: {error.strerror}") from None
    return {name: value for name, value in variables.items() if value is not None}


def _unusable(server: Server, problem: str) -> UsageError:
    return UsageError(f"The MCP server {server.name} in {server.source} cannot be used: {problem}.")


def literal_secret(entry: ServerEntry) -> str | None:
    """Return the part of an entry that holds a secret itself, and not a variable's name."""
    words = dict(enumerate([*entry.args, entry.url]))
    # As in `--token VALUE`, `--token=VALUE`, `-e TOKEN=VALUE`, `--header 'Key: VALUE'` and a query.
    pairs = [*entry.variables.items(), *entry.headers.items()]
    pairs += ((name, words[at + 1]) for at, name in words.items() if re.fullmatch(r"-[\w-]+", name))
    for word in words.values():
        pairs += [("address" if "://" in word else "argument", word)]
        pairs += re.findall(r"([\w-]+)(?:=|: ?(?!//))([^&]+)", word)
    known = {each.value for each in in_variables(os.environ) if not each.name}
    for name, given in pairs:
        text = re.sub(r"\$\{[^{}]*?(?::-([^{}]*))?\}|\$[A-Z_]\w*", r"\1", given)
        last = re.sub(r"(?i)^(bearer|basic|token)\b", "", text).strip()
        is_named = re.search(_SECRET_NAME, name) and len(last) > 5 and last[0] not in "/~.-"
        if is_named or any(find_shapes(text)) or any(each in text for each in known):
            return name
    return None


def write_server(
    profile: Profile, root: Path, path: Path, name: str, entry: dict[str, Any] | None
) -> None:
    """Write a server's entry to the file. None removes it."""
    profile.create()
    is_own = path == profile_file(profile)
    with locked(profile.root / "config.lock"):
        file = read_file(path, root) if os.path.lexists(path) else ServerFile(path, "", {})
        had_servers = bool(file.servers(root))
        tables = file.tables or [file.document.setdefault("mcpServers", {})]
        table = next((each for each in tables if name in each), tables[0])
        if entry is None:
            if name not in table:
                raise NotFoundError(f"{path} has no server {name!r}.")
            del table[name]
        elif table.setdefault(name, entry) != entry:
            raise ConflictError(f"{path} has another server {name}. Remove that one first.")
        if path.suffix == ".toml" or without_comments(file.text) != file.text:
            raise UsageError(f"Edit {path} yourself: kodik would lose its comments.")
        text = valid_unicode(json.dumps(file.document, indent=2, ensure_ascii=False)) + "\n"
        write_atomically(path, text.encode(), mode=0o600 if is_own else 0o666)
        if is_own:
            return
        if had_servers:
            Trust(profile, root).follow_edit(path, file.text, text)
        else:
            # It holds nothing but what the user has just typed.
            Trust(profile, root).add(path, text)
