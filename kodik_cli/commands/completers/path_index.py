"""The workspace's visible paths: cached, updated by a stat of each folder, and ranked."""

import marshal
import mmap
import os
import re
import sys
import time
import zlib
from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple

from kodik_cli import __version__
from kodik_cli.atomic import closing_descriptor, write_atomically
from kodik_cli.context.mention_syntax import fold
from kodik_cli.profile.paths import Profile
from kodik_cli.stamps import is_fresh
from kodik_cli.workspace.foreign import IGNORE_FILES
from kodik_cli.workspace.ignore import Repository
from kodik_cli.workspace.listing import resolve_links, walk
from kodik_cli.workspace.project import CLAUDE_SETTINGS
from kodik_cli.workspace.root import Workspace

# A file that a crash cut short lacks it.
_END = b"\xffend"

_WORD = re.compile(r"[A-Z]*[^A-Z/._\- ]+|[A-Z]+")

# Without a marker, the workspace may be a whole home directory.
MAX_PATHS = 300_000
# Each sieve passes on this many paths, the shortest first.
_SHORTLIST = 200
_RULE_FILES = (".gitignore", ".kodikignore", ".git/info/exclude")
_CODEC = ("utf-8", "surrogatepass")
_UNSETTLED = -1


class Cache:
    """Keeps built-in values for one workspace. marshal loads them much faster than JSON."""

    def __init__(self, profile: Profile, root: Path, name: str) -> None:
        self._profile = profile
        self._file = profile.cache / "completion" / f"{zlib.crc32(os.fsencode(root)):08x}.{name}"
        self._owner = (str(root), __version__, sys.hexversion)

    def load(self) -> list[Any]:
        """Return the values, then the blobs, which are read only as they are used. Or nothing."""
        with suppress(OSError, EOFError, ValueError, TypeError), open(self._file, "rb") as file:
            data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
            owner, values, sizes = marshal.loads(data)
            if owner == self._owner and data[-len(_END) :] == _END:
                edges = accumulate(sizes, initial=len(data) - len(_END) - sum(sizes))
                return [*values, *(data[start:end] for start, end in pairwise(edges))]
        return []

    def save(self, *values: Any, blobs: Sequence[bytes | memoryview] = ()) -> None:
        head = marshal.dumps((self._owner, values, [len(blob) for blob in blobs]))
        with suppress(OSError):
            self._profile.create()
            write_atomically(self._file, b"".join([head, *blobs, _END]), durable=False)


def search_key(text: str) -> str:
    key = fold(text)
    # Several times as fast as `translate`, which slows down at the first letter beyond ASCII.
    for separator in "/._- ":
        key = key.replace(separator, "")
    return key


def name_of(path: str) -> str:
    return path[path.rfind("/", 0, -1) + 1 :]


def is_subsequence(wanted: str, key: str) -> bool:
    letters = iter(key)
    return all(letter in letters for letter in wanted)


def rank(query: str, paths: Iterable[str], nearby: str) -> list[str]:
    """Sort the paths, the likeliest first. Among equals, those under `nearby` lead."""
    wanted, literal = search_key(query), fold(query)
    # With an extension typed, `phy.c` is not to be found in `phy/core.c`.
    ending = "".join(re.findall(r"\w?\.\w+\Z", literal))

    def order(path: str) -> tuple[int, bool, int, str]:
        folded = fold(path)
        cost = _cost(wanted, path) + (literal not in folded) + 4 * (ending not in folded)
        return cost, not path.startswith(nearby), len(path), path

    return sorted(paths, key=order)


def _cost(wanted: str, path: str) -> int:
    """Return 0 for a whole name, and more for each break in the match or start inside a word."""
    words = fold(" ".join(_WORD.findall(path))).split(" ")
    key = "".join(words)
    word_starts = set(accumulate(map(len, words), initial=0))
    stem, _, extension = name_of(path).rpartition(".")
    stem_end = len(key) - len(search_key(extension))
    name_start = stem_end - len(search_key(stem))
    runs = _runs(wanted, key, word_starts)
    if not runs:
        return len(wanted) * 10
    end = runs[-1][1]
    cost = 3 * (len(runs) - 1) + 5 * sum(first not in word_starts for first, _ in runs)
    if end <= name_start:
        # Only a folder on the way matches, which ranks below any one run in a name.
        return cost + 12
    covers_start = any(first <= name_start < last for first, last in runs)
    is_whole = end in (stem_end, len(key))
    return cost + 3 * (not covers_start) + 2 * (not is_whole)


def _runs(wanted: str, key: str, word_starts: set[int]) -> list[tuple[int, int]]:
    """Find `wanted` in `key`, in few runs, as late as can be, at the starts of words."""
    # room[i] is the least that must lie before the rest, for wanted[:i] to fit.
    room = [0]
    for letter in wanted:
        room.append(key.find(letter, room[-1]) + 1)
        if not room[-1]:
            return []
    runs: list[tuple[int, int]] = []
    limit = len(key)
    while wanted:
        taken, place = _last_run(wanted, key, room, limit, word_starts)
        runs.append((place, place + len(wanted) - taken))
        wanted, limit = wanted[:taken], place
    return runs[::-1]


def _last_run(
    wanted: str, key: str, room: list[int], limit: int, word_starts: set[int]
) -> tuple[int, int]:
    """Find the longest ending of `wanted` that fits before `limit`. Return its start in each."""
    longest = None
    for start in range(len(wanted)):
        ending = wanted[start:]
        place = key.rfind(ending, room[start], limit)
        if place >= 0:
            longest = longest or (start, place)
        while place >= 0 and place not in word_starts:
            place = key.rfind(ending, room[start], place + len(ending) - 1)
        if place >= 0:
            return start, place
        if longest and longest[0] == 0:
            break
    assert longest is not None
    return longest


class PathIndex(NamedTuple):
    """Holds the paths packed, shortest first: making an object of each would outlast the search."""

    paths: bytes | memoryview
    # Where each path starts, as unsigned integers.
    offsets: bytes | memoryview
    # Search keys in the same order, each after a NUL.
    path_keys: bytes | memoryview
    name_keys: bytes | memoryview

    @classmethod
    def of(cls, paths: list[str]) -> "PathIndex":
        paths = sorted(paths, key=len)
        encoded = "\0".join(paths).encode(*_CODEC).split(b"\0") if paths else []
        return cls(
            b"".join(encoded),
            array("I", accumulate(map(len, encoded), initial=0)).tobytes(),
            search_key("\0".join(["", *paths])).encode(*_CODEC),
            search_key("\0".join(["", *map(name_of, paths)])).encode(*_CODEC),
        )

    @property
    def size(self) -> int:
        return len(memoryview(self.offsets).cast("I")) - 1

    def shortest(self, count: int) -> list[str]:
        return [self._path(number) for number in range(min(count, self.size))]

    def shortlist(self, wanted: str, enough: int) -> set[str]:
        """Return the paths that hold `wanted` in one piece, or scattered if too few names do."""
        path_keys = str(self.path_keys, *_CODEC)
        # Looking for one letter is many times faster than trying the key on every path.
        if rare := next((letter for letter in wanted if _is_rare(letter, path_keys)), None):
            holders = self._sieve(re.escape(rare), path_keys)
            return {path for path in holders if is_subsequence(wanted, search_key(path))}
        name_keys, whole = str(self.name_keys, *_CODEC), re.escape(wanted) + "[^\0]*"
        found = set(self._sieve(whole, name_keys))
        if len(found) < enough:
            letters = map(re.escape, wanted)
            scattered = "\0" + "".join(f"[^\0{letter}]*+{letter}" for letter in letters)
            loose = set(self._sieve(scattered, path_keys))
            if len(loose) < _SHORTLIST:
                return loose
            found.update(loose, self._sieve(scattered, name_keys))
        return found.union(self._sieve(whole, path_keys))

    def _sieve(self, pattern: str, keys: str) -> Iterator[str]:
        number, counted = -1, 0
        for match in islice(re.finditer(pattern, keys), _SHORTLIST):
            number += keys.count("\0", counted, match.end())
            counted = match.end()
            yield self._path(number)

    def _path(self, number: int) -> str:
        offsets = memoryview(self.offsets).cast("I")
        return str(self.paths[offsets[number] : offsets[number + 1]], *_CODEC)


def _is_rare(letter: str, keys: str) -> bool:
    at = 0
    return not all(at := keys.find(letter, at) + 1 for _ in range(_SHORTLIST))


def load_index(workspace: Workspace, profile: Profile) -> PathIndex:
    cache = Cache(profile, workspace.root, "paths")
    empty: list[Any] = [{"": _UNSETTLED}, [], marshal.dumps({}), *PathIndex.of([])]
    stamps, forced, packed, *index = cache.load() or empty
    # From an open folder, the system has less of each path to look up.
    with closing_descriptor(os.open(workspace.root, os.O_RDONLY)) as root:
        stale = {path for path, stamp in stamps.items() if stamp != _changed_at(path or ".", root)}
    if stale:
        listings = dict(before := marshal.loads(packed))
        forced = _Scanner(workspace, stamps, listings).rescan(stale, forced)
        if listings != before:
            paths = [top + name for top in listings for name in listings[top].split("\0") if name]
            index = list(PathIndex.of(paths))
        cache.save(stamps, forced, blobs=[marshal.dumps(listings), *index])
    return PathIndex(*index)


class _Scanner:
    """Updates `stamps` and `names` in place. A folder is "" for the root, else as in "src/api/"."""

    def __init__(self, workspace: Workspace, stamps: dict[str, int], names: dict[str, str]) -> None:
        self._workspace = workspace
        self._root = os.path.join(workspace.root, "")
        # When each folder and ignore file last changed. Those that bear on the whole workspace,
        # git's index among them, are absolute.
        self._stamps = stamps
        # Each folder's names, joined by NUL.
        self.listings = names
        self._began = time.time_ns()

    def rescan(self, stale: set[str], forced: list[str]) -> list[str]:
        """Return the ignored files that git tracks, which were `forced` the last time."""
        root = self._workspace.root
        outer = [str(folder / name) for folder in root.parents for name in _RULE_FILES]
        outer += (f"{root}/{name}" for name in (*IGNORE_FILES, *CLAUDE_SETTINGS))
        if repository := Repository.around(root):
            outer += repository.exclude_files()
        is_outdated = not stale.isdisjoint(outer)
        if repository:
            outer.append(repository.index)
            if repository.index in stale or repository.index not in self._stamps:
                before, forced = forced, repository.ask("ls-files", "-zci", "--exclude-standard")
                is_outdated |= forced != before
        self._forget("" if is_outdated else "/")
        self._walk(stale)
        self._stamps.update((path, self._stamp(path)) for path in outer)
        return forced

    def _walk(self, stale: set[str]) -> None:
        """Walk from the root, since a walk that starts in an ignored folder would list it all."""
        on_the_way = {path[: slash.end()] for path in stale for slash in re.finditer("/", path)}
        room = MAX_PATHS
        for found in walk(self._workspace):
            folder, subfolders, files, _ = found
            rules = {folder + name: self._stamp(folder + name) for name in _RULE_FILES}
            if folder in self.listings and any(
                stamp == _UNSETTLED or stamp != self._stamps.get(path, 0)
                for path, stamp in rules.items()
            ):
                self._forget(folder)
            is_changed = folder in stale or folder not in self.listings
            names = [f"{name}/" for name in subfolders] + files
            for gone in set(self.listings.get(folder, "").split("\0")).difference(names):
                if gone and folder + gone in self.listings:
                    self._forget(folder + gone)
            self.listings[folder] = "\0".join(sorted(names + resolve_links(self._workspace, found)))
            self._stamps[folder] = self._stamp(folder)
            self._stamps.update((path, stamp) for path, stamp in rules.items() if stamp)
            subfolders[:] = [
                name
                for name in subfolders
                if (path := f"{folder}{name}/") in on_the_way
                or (is_changed and path not in self.listings)
            ]
            if (room := room - len(names)) < 0:
                break

    def _forget(self, top: str) -> None:
        for path in [path for path in self._stamps if path.startswith(top)]:
            del self._stamps[path]
            self.listings.pop(path, None)

    def _stamp(self, path: str) -> int:
        try:
            status = os.stat(os.path.join(self._root, path))
        except OSError:
            return 0
        return _UNSETTLED if is_fresh(status, self._began) else status.st_ctime_ns


def _changed_at(path: str, folder: int) -> int:
    try:
        return os.stat(path, dir_fd=folder).st_ctime_ns
    except OSError:
        return 0
