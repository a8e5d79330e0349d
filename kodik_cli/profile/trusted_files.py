"""Which of a workspace's files the user has trusted, each by its exact content."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from kodik_cli.atomic import remove_tree, write_atomically
from kodik_cli.codec import dumps, load_json
from kodik_cli.events import Emit, Notice
from kodik_cli.profile.blobs import digest_of
from kodik_cli.profile.locks import locked
from kodik_cli.profile.paths import Profile
from kodik_cli.workspace.project import Project


class Trust:
    """Judges files by their text. Read a file once, and use the very text that was judged."""

    def __init__(self, profile: Profile, root: Path) -> None:
        self._profile = profile
        self._root = root
        self._left_out: list[str] = []

    def covers(self, path: Path, text: str) -> bool:
        """Tell whether it was trusted here, in a folder around it, or in the main worktree."""
        digest = digest_of(text.encode())
        return any(
            self._digests(root).get(os.path.relpath(path, start)) == digest
            for folder, root in self._roots()
            for start in {folder, root}
        )

    def admits(self, path: Path, text: str, what: str) -> bool:
        """Judge as `covers` does, and if that fails, have the warning name `what` as left out."""
        if self.covers(path, text):
            return True
        self._left_out.append(f"{os.path.relpath(path, self._root)} ({what})")
        return False

    @contextmanager
    def reporting(self, emit: Emit) -> Iterator["Trust"]:
        """Warn once of all that the block leaves out, which may be why the block fails."""
        try:
            yield self
        finally:
            if self._left_out:
                text = (
                    f"kodik left out what is not trusted: {', '.join(self._left_out)}. "
                    "Read it, then run `kodik config trust`."
                )
                emit(Notice(text, "warning"))

    def grant(self, texts: Mapping[Path, str]) -> None:
        digests = self._digests(self._root)
        for path, text in texts.items():
            digests[os.path.relpath(path, self._root)] = digest_of(text.encode())
        self._profile.create()
        record = _record_file(self._profile, self._root)
        write_atomically(record, dumps(digests).encode(), mode=0o600)

    def follow_edit(self, path: Path, before: str, after: str) -> None:
        """Keep a trusted file trusted after the user's own change to it."""
        if self.covers(path, before):
            self.add(path, after)

    def add(self, path: Path, text: str) -> None:
        self.grant({path: text})

    def revoke(self) -> None:
        for _, root in self._roots():
            _record_file(self._profile, root).unlink(missing_ok=True)

    def _roots(self) -> Iterator[tuple[Path, Path]]:
        """Yield each folder from the root upwards, with each root whose trust counts for it."""
        project = Project(self._root)
        for folder in reversed(project.folders(self._root)):
            yield from ((folder, twin) for twin in project.twins(folder))

    def _digests(self, root: Path) -> dict[str, str]:
        with suppress(FileNotFoundError, ValueError):
            return dict(load_json(_record_file(self._profile, root).read_text()))
        return {}


def move_trust(profile: Profile, old: Path, new: Path) -> None:
    with suppress(FileNotFoundError):
        _record_file(profile, old).replace(_record_file(profile, new))


@contextmanager
def lending_trust(profile: Profile, root: Path, copy: Path) -> Iterator[None]:
    """Trust in a copy of the workspace what is trusted at `root`."""
    with suppress(FileNotFoundError):
        write_atomically(_record_file(profile, copy), _record_file(profile, root).read_bytes())
    try:
        yield
    finally:
        _record_file(profile, copy).unlink(missing_ok=True)


def _record_file(profile: Profile, root: Path) -> Path:
    folder, former = profile.root / "trusted", profile.root / "trust"
    if former.is_dir():
        with locked(profile.root / "migrate.lock"), suppress(FileNotFoundError):
            _migrate(former, folder)
    return folder / digest_of(os.fsencode(root))


def _migrate(former: Path, folder: Path) -> None:
    """Convert what 0.1.0 and 0.2.0 stored, and remove their folder.

    Settings are read with no database open, so the folder's name tells the format instead.
    """
    for file in filter(Path.is_file, former.iterdir()):
        record = file.read_bytes()
        if not record.startswith(b"{"):
            # 0.1.0 trusted only the settings, and stored their bare digest.
            record = dumps({".kodik/config.toml": os.fsdecode(record)}).encode()
        write_atomically(folder / file.name, record)
    remove_tree(former)
