import sys
from typing import TYPE_CHECKING, Any

from kodik_cli.codec import dumps
from kodik_cli.commands.base import Command, argument, option, verb
from kodik_cli.errors import NotFoundError, UsageError
from kodik_cli.profile.config import Choice, load_choices, unknown_setting, workspace_config_file
from kodik_cli.profile.config_edit import write_setting
from kodik_cli.profile.settings import SETTING_TYPES, Settings, parse_setting, setting_type
from kodik_cli.profile.trusted_files import Trust
from kodik_cli.providers.keys import is_secret_header

if TYPE_CHECKING:
    from kodik_cli.runtime.setup_files import SetupFile

KEY = argument("KEY", "A setting, such as providers.work.base_url.")
VALUE = argument("VALUE", "The value; - reads it from stdin.")
IN_WORKSPACE = option("--workspace", "Use .kodik/config.toml, not the profile's file.")


class ConfigCommand(Command):
    @verb("kodik config get model")
    def get(self, key: str = KEY) -> None:
        """Print the value in force."""
        _require_known(key)
        choice = self._in_force().get(key, Choice(None, "default"))
        self.output.result({"key": key, **choice._asdict()}, _spell(choice.value))

    @verb(
        "kodik config set model ollama/qwen3-coder",
        """kodik config set allow '["git status*", "pytest*"]'""",
        "kodik config set providers.work.price '{ input = 3, output = 15 }'",
        "pass show openai | kodik config set providers.openai.api_key -",
    )
    def set_(self, key: str = KEY, value: str = VALUE, here: bool = IN_WORKSPACE) -> None:
        """Change a setting."""
        _require_known(key)
        if here and key.endswith("api_key"):
            raise UsageError(
                "A key in the workspace could be committed. Set it without --workspace."
            )
        text = sys.stdin.read().lstrip("\ufeff") if value == "-" else value
        parsed = parse_setting(key, text, "config set")
        path = write_setting(self.profile, self.root if here else None, key, parsed)
        data = {"key": key, "value": _masked(key, parsed), "path": str(path)}
        self.output.done(data, f"Set {key} in {path}.")

    @verb("kodik config unset model")
    def unset(self, key: str = KEY, here: bool = IN_WORKSPACE) -> None:
        """Remove a setting."""
        path = write_setting(self.profile, self.root if here else None, key, None)
        self.output.done({"key": key, "path": str(path)}, f"{key} is not set in {path}.")

    @verb("kodik config list")
    def list_(self) -> None:
        """Show every setting and where its value comes from."""
        entries = [
            {"key": key, "value": _masked(key, choice.value), "source": choice.source}
            for key, choice in self._in_force().items()
        ]
        rows = (list(map(_spell, entry.values())) for entry in entries)
        self.output.table(entries, ("key", "value", "source"), rows)

    @verb('$EDITOR "$(kodik config path)"')
    def path(self, here: bool = IN_WORKSPACE) -> None:
        """Print the settings file's path."""
        file = workspace_config_file(self.root) if here else self.profile.config_file
        self.profile.create()
        self.output.result({"path": str(file)}, str(file))

    @verb("kodik config trust --dry-run", "kodik config trust")
    def trust(
        self,
        dry_run: bool = option("--dry-run", "Show what the files would run, and trust nothing."),
        revoke: bool = option("--revoke", "Trust none of them any more."),
    ) -> None:
        """Let the workspace's files apply in full, each until it changes.

        Before that they may narrow what is allowed, but not start a program, or choose a model, an
        endpoint or a wider permission.
        """
        from kodik_cli.runtime.setup_files import setup_files, text_files

        profile, root, output = self.profile, self.root, self.output
        if revoke:
            if dry_run:
                raise UsageError("Give either --dry-run or --revoke.")
            Trust(profile, root).revoke()
            output.done({"files": []}, f"No file in {root} is trusted now.")
            return
        found = [file for file in setup_files(profile, root) if file.in_workspace]
        markdown = text_files(profile, self.workspace, other_agents=True)
        found += (file for file in markdown if file.in_workspace and file.powers)
        if not found:
            raise NotFoundError(f"{root} has no settings or other files to trust.")
        settings = next((file for file in found if file.kind == "settings"), None)
        texts = {file.path: file.text for file in found if file.text is not None}
        # No turn runs with settings that cannot be read.
        if not texts or (settings and settings.text is None):
            raise UsageError(" ".join(problem for file in found for problem in file.problems))
        for file in found:
            for problem in file.problems:
                output.warn(f"{problem} It stays untrusted." if file.text is None else problem)
        if not dry_run:
            Trust(profile, root).grant(texts)
        files = [file for file in found if file.path in texts]
        data = {
            "path": str(workspace_config_file(root)),
            "keys": settings.names if settings else [],
            "trusted": not dry_run,
            "files": [{"path": str(f.path), "kind": f.kind, "powers": f.powers} for f in files],
        }
        text = "\n".join(_describe(file, "Would trust" if dry_run else "Trusted") for file in files)
        (output.result if dry_run else output.done)(data, text)

    def _in_force(self) -> dict[str, Choice]:
        defaults = {key: Choice(getattr(Settings(), key), "default") for key in SETTING_TYPES}
        return defaults | load_choices(self.profile, self.root, self.output.emit)


def _require_known(key: str) -> None:
    if setting_type(key) is None:
        raise UsageError(unknown_setting(key))


def _masked(key: str, value: Any) -> Any:
    if value and key.endswith(".headers"):
        return {
            name: "********" if is_secret_header(name, text) else text
            for name, text in value.items()
        }
    return "********" if value and key.endswith("api_key") else value


def _spell(value: object) -> str:
    return "" if value is None else value if isinstance(value, str) else dumps(value)


def _describe(file: "SetupFile", action: str) -> str:
    if not file.powers:
        return f"{action} {file.path}, which runs and widens nothing."
    # A line break in a file must not pass for the end of its entry.
    lines = (power.replace("\n", "\\n") for power in file.powers)
    return "\n  ".join((f"{action} {file.path}:", *lines))
