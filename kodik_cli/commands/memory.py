import sys
from collections.abc import Sequence
from typing import Annotated

from kodik_cli.commands.invocation import Invocation
from kodik_cli.commands.parameters import argument, option
from kodik_cli.commands.tree import Verbs
from kodik_cli.encoding import decode_text
from kodik_cli.errors import ConflictError, NotFoundError, UsageError
from kodik_cli.events import ignore
from kodik_cli.memory.bank import (
    EntryVersion,
    import_memories,
    load_versions,
    open_bank,
    way_back,
)
from kodik_cli.memory.entries import FOREIGN_FOLDERS, MemoryEntry, load_entries, named
from kodik_cli.memory.facts import ENTRY_BYTES, Fact, checked, personal_in
from kodik_cli.memory.sources import Scope, Sources
from kodik_cli.profile.config import load_settings
from kodik_cli.providers.keys import redactor
from kodik_cli.providers.select import connect
from kodik_cli.sessions.listing import timestamp
from kodik_cli.text import counted, did_you_mean

verbs = Verbs()

Name = Annotated[str, argument("MEMORY", "The entry's name.")]
Text = Annotated[str, argument("TEXT", "The fact; - reads it from stdin.")]
Description = Annotated[
    str, option("--description TEXT", "The line for the index; else the first.")
]
TypeOption = Annotated[str, option("--type TYPE", "Such as project, user, feedback or reference.")]
Global = Annotated[
    bool, option("--global", "Use the profile's memory, which every project shares.")
]


@verbs.add(
    "add",
    'kodik memory add test-db "Integration tests need the db container up first"',
    'kodik memory add --global language "Answer in Russian"',
)
def add(
    invocation: Invocation,
    name: Annotated[str, argument("NAME", "A short name for the entry.")],
    text: Text,
    description: Description = "",
    kind: TypeOption = "",
    shared: Global = False,
) -> None:
    """Save a fact."""
    fact = _fact(invocation, Fact(name, text, description, kind))
    with open_bank(_sources(invocation), _scope(shared), invocation.cancel) as bank:
        taken, repeat = bank.find(fact.name), bank.repeat_of(fact)
        if taken and taken != repeat:
            raise ConflictError(
                f"A memory is already named {taken.name}. Change it with `kodik memory update`."
            )
        entry = repeat or bank.put(fact)
    _warn_of_personal_data(invocation, entry)
    message = f"{'Already saved as' if repeat else 'Saved'} {entry.name} in {entry.path}."
    invocation.output.done(_describe(entry) | {"saved": not repeat}, message)


@verbs.add("update", 'kodik memory update test-db "Run make db before the integration tests"')
def update(
    invocation: Invocation,
    name: Name,
    text: Text,
    description: Description = "",
    kind: TypeOption = "",
    shared: Global = False,
) -> None:
    """Replace an entry's text."""
    fact = _fact(invocation, Fact(name, text, description, kind))
    sources = _sources(invocation)
    _require_in(sources, _scope(shared), name)
    with open_bank(sources, _scope(shared), invocation.cancel) as bank:
        entry = bank.put(fact, _find(bank.entries, name))
    _warn_of_personal_data(invocation, entry)
    invocation.output.done(
        _describe(entry), f"Updated {entry.name} in {entry.path}.\n{way_back(entry)}"
    )


@verbs.add("forget", "kodik memory forget test-db", "kodik memory forget --purge my-phone")
def forget(
    invocation: Invocation,
    name: Name,
    purge: Annotated[bool, option("--purge", "Also erase its earlier versions, for good.")] = False,
    shared: Global = False,
) -> None:
    """Delete an entry."""
    sources, scope = _sources(invocation), _scope(shared)
    versions = load_versions(sources, scope, name) if purge else []
    if versions and not named(load_entries(sources, scope), name):
        entry = versions[0].entry
    else:
        _require_in(sources, scope, name)
        with open_bank(sources, scope, invocation.cancel) as bank:
            entry = _find(bank.entries, name)
            bank.remove(entry)
    for version in load_versions(sources, scope, entry.name) if purge else ():
        version.erase()
    ending = "No version of it is kept." if purge else way_back(entry)
    invocation.output.done(_describe(entry), f"Forgot {entry.name}: {entry.description}\n{ending}")


@verbs.add("history", "kodik memory history", "kodik memory history test-db --json")
def history(
    invocation: Invocation,
    name: Annotated[str | None, argument("EARLIER", "Only this entry's.")] = None,
    shared: Global = False,
) -> None:
    """List the versions that were forgotten or replaced."""
    scopes: list[Scope] = ["global"] if shared else ["project", "global"]
    versions = [
        _describe(entry) | {"version": number, "replaced_at": timestamp(at), "content": entry.text}
        for scope in scopes
        for entry, number, at in load_versions(_sources(invocation), scope, name)
    ]
    columns = ("name", "version", "scope", "replaced_at", "description")
    rows = ([version[column] for column in columns] for version in versions)
    invocation.output.table(versions, [column.removesuffix("_at") for column in columns], rows)


@verbs.add("restore", "kodik memory restore test-db", "kodik memory restore test-db 2")
def restore(
    invocation: Invocation,
    name: Annotated[str, argument("EARLIER", "The entry's name.")],
    number: Annotated[int, argument("N", "The version in `history`; 1 is the newest.", min=1)] = 1,
    shared: Global = False,
) -> None:
    """Bring back an entry that was forgotten or replaced."""
    sources, scope = _sources(invocation), _scope(shared)
    # Checked before the bank is opened, which would create its folder, and again under its lock.
    _version(sources, scope, name, number)
    with open_bank(sources, scope, invocation.cancel) as bank:
        entry = bank.restore(_version(sources, scope, name, number))
    invocation.output.done(_describe(entry), f"Restored {entry.name}: {entry.description}")


@verbs.add("list", "kodik memory list")
def list_(invocation: Invocation, shared: Global = False) -> None:
    """List the project's entries and the global ones."""
    _print_entries(invocation, _visible(invocation, shared))


@verbs.add("show", "kodik memory show test-db")
def show(invocation: Invocation, name: Name, shared: Global = False) -> None:
    """Print an entry's text."""
    entry = _find(_visible(invocation, shared), name)
    invocation.output.markdown(_describe(entry) | {"content": entry.text}, entry.text)


@verbs.add("search", "kodik memory search integration tests")
def search(
    invocation: Invocation,
    query: Annotated[list[str], argument("QUERY", "Words that must all occur.")],
    shared: Global = False,
) -> None:
    """Find entries by their words."""
    from kodik_cli.memory.consolidation import search_entries

    _print_entries(invocation, search_entries(_visible(invocation, shared), " ".join(query)))


@verbs.add("consolidate", "kodik memory consolidate", "kodik memory consolidate --dry-run")
def consolidate(
    invocation: Invocation,
    model: Annotated[str | None, option("-m, --model MODEL", "The model to ask.")] = None,
    yes: Annotated[bool, option("-y, --yes", "Apply without asking.")] = False,
    dry_run: Annotated[bool, option("--dry-run", "Only show the diff.")] = False,
    shared: Global = False,
) -> None:
    """Have a model merge repeats and contradictions.

    The diff is shown, and applied once you confirm it.
    """
    from kodik_cli.memory.consolidation import apply_merges, propose_merges

    output, cancel, sources = invocation.output, invocation.cancel, _sources(invocation)
    entries, merges = load_entries(sources, _scope(shared)), []
    if len(entries) > 1:
        connected = connect(model, invocation.settings, invocation.profile, cancel, output.emit)
        redact = redactor(invocation.settings)
        merges = propose_merges(entries, connected, redact, cancel, output.emit)
    diff = "".join(merge.diff(sources) for merge in merges)
    if not output.json:
        output.patch(None, diff.encode())
        sys.stdout.flush()
    question = f"{diff if output.json else ''}Apply {counted(len(merges), 'merge')}?"
    applied = bool(merges) and not dry_run and (yes or output.confirm(question))
    if applied:
        with open_bank(sources, _scope(shared), cancel) as bank:
            apply_merges(bank, merges)
    groups = [{"kept": m.kept.name, "dropped": [e.name for e in m.dropped]} for m in merges]
    message = f"Applied {counted(len(merges), 'merge')}." if applied else "Memory is unchanged."
    data = {"applied": applied, "merges": groups, "diff": diff}
    output.done(data, message if merges else "Nothing to merge.")


@verbs.add("import", "kodik memory import")
def import_(invocation: Invocation, shared: Global = False) -> None:
    """Take in the workspace's .veai/memory and .kodik/memories."""
    sources, redact = _sources(invocation), redactor(invocation.settings)
    outcome = import_memories(sources, _scope(shared), redact, invocation.cancel)
    for entry in outcome.saved:
        _warn_of_personal_data(invocation, entry)
    for entry, reason in outcome.skipped:
        invocation.output.warn(f"{sources.show(entry.path)}: {reason}")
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
    invocation.output.done(data, message if any(outcome) else nothing)


def _sources(invocation: Invocation) -> Sources:
    others = load_settings(invocation.profile, invocation.workspace.root, ignore).other_agents
    return Sources(
        invocation.workspace, invocation.profile, invocation.output.emit, other_agents=others
    )


def _scope(shared: bool) -> Scope:
    return "global" if shared else "project"


def _fact(invocation: Invocation, fact: Fact) -> Fact:
    if fact.text == "-":
        # UTF-32 takes four bytes a character, so this much always reaches past the limit.
        decoded = decode_text(sys.stdin.buffer.read(8 * ENTRY_BYTES))
        if decoded is None:
            raise UsageError("The input is not text.")
        fact = fact._replace(text=decoded.text)
    return checked(fact, redactor(invocation.settings))


def _warn_of_personal_data(invocation: Invocation, entry: MemoryEntry) -> None:
    if personal := personal_in(Fact(entry.name, entry.text, entry.description)):
        invocation.output.warn(
            f"The memory {entry.name} seems to hold {personal}. Memory is sent to the model's "
            "provider and may be committed. `kodik memory forget --purge` erases it."
        )


def _visible(invocation: Invocation, shared: bool) -> list[MemoryEntry]:
    sources = _sources(invocation)
    return [*([] if shared else load_entries(sources, "project")), *load_entries(sources, "global")]


def _require_in(sources: Sources, scope: Scope, name: str) -> None:
    """Require the entry before the bank is opened, which would create its folder."""
    entries = load_entries(sources, scope)
    if not named(entries, name) and named(load_entries(sources, "global"), name):
        raise NotFoundError(f"{name} is a global memory. Add --global.")
    _find(entries, name)


def _find(entries: Sequence[MemoryEntry], name: str) -> MemoryEntry:
    if entry := named(entries, name):
        return entry
    near = did_you_mean(name, (entry.name for entry in entries)) or " See `kodik memory list`."
    raise NotFoundError(f"There is no memory {name!r}.{near}")


def _version(sources: Sources, scope: Scope, name: str, number: int) -> EntryVersion:
    versions = load_versions(sources, scope, name)
    if number <= len(versions):
        return versions[number - 1]
    if not versions and load_versions(sources, "global", name):
        raise NotFoundError(f"{name} was a global memory. Add --global.")
    raise NotFoundError(
        f"The memory {name!r} has {counted(len(versions), 'earlier version')}. "
        "See `kodik memory history`."
    )


def _describe(entry: MemoryEntry) -> dict[str, object]:
    return {
        "name": entry.name,
        "description": entry.description,
        "scope": entry.scope,
        "path": str(entry.path),
        "type": entry.document.text("type") or None,
        "updated_at": entry.updated or None,
    }


def _print_entries(invocation: Invocation, entries: Sequence[MemoryEntry]) -> None:
    rows = ((entry.name, entry.scope, entry.description) for entry in entries)
    invocation.output.table(list(map(_describe, entries)), ("name", "scope", "description"), rows)
