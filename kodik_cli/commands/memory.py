import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cached_property

from kodik_cli.commands.base import Command, argument, option, verb
from kodik_cli.encoding import decode_text
from kodik_cli.errors import ConflictError, NotFoundError, UsageError
from kodik_cli.events import ignore
from kodik_cli.memory import bank as banks
from kodik_cli.memory.bank import load_versions, way_back
from kodik_cli.memory.entries import FOREIGN_FOLDERS, MemoryEntry, load_entries, named
from kodik_cli.memory.facts import ENTRY_BYTES, Fact, checked, personal_in
from kodik_cli.memory.sources import Scope, Sources
from kodik_cli.profile.config import load_settings
from kodik_cli.providers.keys import redactor
from kodik_cli.providers.select import connect
from kodik_cli.sessions.listing import timestamp
from kodik_cli.text import counted, did_you_mean
from kodik_cli.values import value

NAME = argument("MEMORY", "The entry's name.")
NEW_NAME = argument("NAME", "A short name for the entry.")
QUERY = argument("QUERY", "Words that must all occur.")
ONE_OR_ALL = argument("EARLIER", "Only this entry's.", None)
PURGE = option("--purge", "Also erase its earlier versions, for good.")
GLOBAL = option("--global", "Use the profile's memory, which every project shares.")


@value
class NewFact:
    text: str = argument("TEXT", "The fact; - reads it from stdin.")
    description: str = option("--description TEXT", "The line for the index; else the first.", "")
    kind: str = option("--type TYPE", "Such as project, user, feedback or reference.", "")
    shared: bool = GLOBAL


class MemoryCommand(Command):
    @cached_property
    def sources(self) -> Sources:
        # What is wrong with the settings is said only by the verbs that use them.
        others = load_settings(self.profile, self.root, ignore).other_agents
        return Sources(self.workspace, self.profile, self.output.emit, other_agents=others)

    @verb(
        'kodik memory add test-db "Integration tests need the db container up first"',
        'kodik memory add --global language "Answer in Russian"',
    )
    def add(self, name: str = NEW_NAME, *, new: NewFact) -> None:
        """Save a fact."""
        fact = self._fact(name, new)
        with self._bank(new.shared) as bank:
            taken, repeat = bank.find(fact.name), bank.repeat_of(fact)
            if taken and taken != repeat:
                raise ConflictError(
                    f"A memory is already named {taken.name}. Change it with `kodik memory update`."
                )
            entry = repeat or bank.put(fact)
        self._warn_of_personal_data(entry)
        message = f"{'Already saved as' if repeat else 'Saved'} {entry.name} in {entry.path}."
        self.output.done(_describe(entry) | {"saved": not repeat}, message)

    @verb('kodik memory update test-db "Run make db before the integration tests"')
    def update(self, name: str = NAME, *, new: NewFact) -> None:
        """Replace an entry's text."""
        fact = self._fact(name, new)
        with self._bank(new.shared, holding=name) as bank:
            entry = bank.put(fact, _find(bank.entries, name))
        self._warn_of_personal_data(entry)
        message = f"Updated {entry.name} in {entry.path}.\n{way_back(entry)}"
        self.output.done(_describe(entry), message)

    @verb("kodik memory forget test-db", "kodik memory forget --purge my-phone")
    def forget(self, name: str = NAME, purge: bool = PURGE, shared: bool = GLOBAL) -> None:
        """Delete an entry."""
        sources, scope = self.sources, _scope(shared)
        versions = load_versions(sources, scope, name) if purge else []
        if versions and not named(load_entries(sources, scope), name):
            entry = versions[0].entry
        else:
            with self._bank(shared, holding=name) as bank:
                bank.remove(entry := _find(bank.entries, name))
        for version in load_versions(sources, scope, entry.name) if purge else ():
            version.erase()
        ending = "No version of it is kept." if purge else way_back(entry)
        self.output.done(_describe(entry), f"Forgot {entry.name}: {entry.description}\n{ending}")

    @verb("kodik memory history", "kodik memory history test-db --json")
    def history(self, name: str | None = ONE_OR_ALL, shared: bool = GLOBAL) -> None:
        """List the versions that were forgotten or replaced."""
        versions = [
            _describe(old) | {"version": number, "replaced_at": timestamp(at), "content": old.text}
            for scope in _scopes(shared)
            for old, number, at in load_versions(self.sources, scope, name)
        ]
        columns = ("name", "version", "scope", "replaced_at", "description")
        rows = ([version[column] for column in columns] for version in versions)
        self.output.table(versions, [column.removesuffix("_at") for column in columns], rows)

    @verb("kodik memory restore test-db", "kodik memory restore test-db 2")
    def restore(
        self,
        name: str = argument("EARLIER", "The entry's name."),
        number: int = argument("N", "The version in `history`; 1 is the newest.", 1, min=1),
        shared: bool = GLOBAL,
    ) -> None:
        """Bring back an entry that was forgotten or replaced."""

        def version() -> banks.EntryVersion:
            versions = load_versions(self.sources, _scope(shared), name)
            if number <= len(versions):
                return versions[number - 1]
            if not versions and load_versions(self.sources, "global", name):
                raise NotFoundError(f"{name} was a global memory. Add --global.")
            count = counted(len(versions), "earlier version")
            raise NotFoundError(f"The memory {name!r} has {count}. See `kodik memory history`.")

        # Checked before the bank is opened, which creates its folder, and again under its lock.
        version()
        with self._bank(shared) as bank:
            entry = bank.restore(version())
        self.output.done(_describe(entry), f"Restored {entry.name}: {entry.description}")

    @verb("kodik memory list")
    def list_(self, shared: bool = GLOBAL) -> None:
        """List the project's entries and the global ones."""
        self._print(self._visible(shared))

    @verb("kodik memory show test-db")
    def show(self, name: str = NAME, shared: bool = GLOBAL) -> None:
        """Print an entry's text."""
        entry = _find(self._visible(shared), name)
        self.output.markdown(_describe(entry) | {"content": entry.text}, entry.text)

    @verb("kodik memory search integration tests")
    def search(self, query: list[str] = QUERY, shared: bool = GLOBAL) -> None:
        """Find entries by their words."""
        from kodik_cli.memory.consolidation import search_entries

        self._print(search_entries(self._visible(shared), " ".join(query)))

    @verb("kodik memory consolidate", "kodik memory consolidate --dry-run")
    def consolidate(
        self,
        model: str | None = option("-m, --model MODEL", "The model to ask."),
        yes: bool = option("-y, --yes", "Apply without asking."),
        dry_run: bool = option("--dry-run", "Only show the diff."),
        shared: bool = GLOBAL,
    ) -> None:
        """Have a model merge repeats and contradictions.

        The diff is shown, and applied once you confirm it.
        """
        from kodik_cli.memory.consolidation import apply_merges, propose_merges

        output, entries, merges = self.output, load_entries(self.sources, _scope(shared)), []
        if len(entries) > 1:
            asked = connect(model, self.settings, self.profile, self.cancel, output.emit)
            redact = redactor(self.settings)
            merges = propose_merges(entries, asked, redact, self.cancel, output.emit)
        diff = "".join(merge.diff(self.sources) for merge in merges)
        if not output.json:
            output.patch(None, diff.encode())
            sys.stdout.flush()
        question = f"{diff if output.json else ''}Apply {counted(len(merges), 'merge')}?"
        if applied := bool(merges) and not dry_run and (yes or output.confirm(question)):
            with self._bank(shared) as bank:
                apply_merges(bank, merges)
        groups = [{"kept": m.kept.name, "dropped": [e.name for e in m.dropped]} for m in merges]
        message = f"Applied {counted(len(merges), 'merge')}." if applied else "Memory is unchanged."
        data = {"applied": applied, "merges": groups, "diff": diff}
        output.done(data, message if merges else "Nothing to merge.")

    @verb("kodik memory import")
    def import_(self, shared: bool = GLOBAL) -> None:
        """Take in the workspace's .veai/memory and .kodik/memories."""
        redact = redactor(self.settings)
        outcome = banks.import_memories(self.sources, _scope(shared), redact, self.cancel)
        for entry in outcome.saved:
            self._warn_of_personal_data(entry)
        for entry, reason in outcome.skipped:
            self.output.warn(f"{self.sources.show(entry.path)}: {reason}")
        data = {
            "imported": [entry.name for entry in outcome.saved],
            "already_saved": [entry.name for entry in outcome.repeats],
            "skipped": [{"path": str(entry.path), "reason": why} for entry, why in outcome.skipped],
        }
        message = (
            f"Imported {counted(len(outcome.saved), 'entry', 'entries')}; "
            f"{len(outcome.repeats)} already saved, {len(outcome.skipped)} skipped."
        )
        nothing = f"There is nothing to import in {' or '.join(FOREIGN_FOLDERS)}."
        self.output.done(data, message if any(outcome) else nothing)

    def _bank(self, shared: bool, holding: str | None = None) -> AbstractContextManager[banks.Bank]:
        """Opening a bank creates its folder, so the entry that it must hold is looked for first."""
        if holding is not None:
            entries = load_entries(self.sources, _scope(shared))
            if not named(entries, holding) and named(load_entries(self.sources, "global"), holding):
                raise NotFoundError(f"{holding} is a global memory. Add --global.")
            _find(entries, holding)
        return banks.open_bank(self.sources, _scope(shared), self.cancel)

    def _fact(self, name: str, new: NewFact) -> Fact:
        if (text := new.text) == "-":
            # UTF-32 takes four bytes a character, so this much always reaches past the limit.
            if (decoded := decode_text(sys.stdin.buffer.read(8 * ENTRY_BYTES))) is None:
                raise UsageError("The input is not text.")
            text = decoded.text
        return checked(Fact(name, text, new.description, new.kind), redactor(self.settings))

    def _warn_of_personal_data(self, entry: MemoryEntry) -> None:
        if personal := personal_in(Fact(entry.name, entry.text, entry.description)):
            self.output.warn(
                f"The memory {entry.name} seems to hold {personal}. Memory is sent to the model's "
                "provider and may be committed. `kodik memory forget --purge` erases it."
            )

    def _visible(self, shared: bool) -> list[MemoryEntry]:
        return [entry for scope in _scopes(shared) for entry in load_entries(self.sources, scope)]

    def _print(self, entries: Sequence[MemoryEntry]) -> None:
        rows = ((entry.name, entry.scope, entry.description) for entry in entries)
        self.output.table(list(map(_describe, entries)), ("name", "scope", "description"), rows)


def _scopes(shared: bool) -> list[Scope]:
    return ["global"] if shared else ["project", "global"]


def _scope(shared: bool) -> Scope:
    return _scopes(shared)[0]


def _find(entries: Sequence[MemoryEntry], name: str) -> MemoryEntry:
    if entry := named(entries, name):
        return entry
    near = did_you_mean(name, (entry.name for entry in entries)) or " See `kodik memory list`."
    raise NotFoundError(f"There is no memory {name!r}.{near}")


def _describe(entry: MemoryEntry) -> dict[str, object]:
    return {
        "name": entry.name,
        "description": entry.description,
        "scope": entry.scope,
        "path": str(entry.path),
        "type": entry.document.text("type") or None,
        "updated_at": entry.updated or None,
    }
