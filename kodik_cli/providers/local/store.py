"""The downloaded models: a folder each, which takes its final name only once it is complete."""

import shutil
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from kodik_cli.cancel import CancelToken
from kodik_cli.errors import ConflictError, NotFoundError, ProviderError, StorageError, UsageError
from kodik_cli.events import Emit, Notice, Progress
from kodik_cli.profile.locks import is_locked, locked
from kodik_cli.profile.paths import Profile
from kodik_cli.providers.local import sources
from kodik_cli.providers.local.sources import CHAT, EMBEDDING, TINY, WEIGHTS, HubModel
from kodik_cli.text import byte_size

DEFAULT_DESCRIPTION = "Granite 4.1 3B, a 2.1 GB download"
DEFAULT_WINDOW = 16384

_EXTRA = ("xllamacpp", "gguf", "tokenizers")


class LocalModel(NamedTuple):
    name: str
    path: Path
    bytes: int


def is_available() -> bool:
    return all(find_spec(module) for module in _EXTRA)


def require_extra() -> None:
    if not is_available():
        raise UsageError(
            "Embedded models need kodik's `local` extra, which is not installed.\n"
            "Install kodik again from its source folder, with the extra: pip install '.[local]'"
        )


class _Download:
    def __init__(self, model: HubModel, profile: Profile) -> None:
        name = "@".join(model).replace("/", "+")
        self.model, self.folder = model, profile.models / name
        self.staging = profile.models / "unfinished" / name
        self.lock = profile.models / "locks" / name

    def install(self, suffixes: tuple[str, ...], cancel: CancelToken, emit: Emit) -> None:
        from kodik_cli.providers.local.hub import Hub

        model, staging, name = self.model, self.staging, sources.name_of(self.model)
        hub = Hub(model, cancel, emit)
        with hub.client:
            listing = hub.list_files()
            paths = sources.choose_files(model, list(listing), suffixes)
            if missing := [path for path in paths if path not in listing]:
                raise ProviderError(f"{model.repository} lacks {', '.join(missing)}.")
            finished, total = 0, sum(listing[path].size for path in paths)
            staging.mkdir(parents=True, exist_ok=True)
            if (needed := total - _size(staging)) > (free := shutil.disk_usage(staging).free):
                raise StorageError(
                    f"The download needs {byte_size(needed)}, and the disk of {self.folder.parent} "
                    f"has {byte_size(free)} free."
                )
            emit(Notice(f"Downloading {model.repository} ({byte_size(total)}). This happens once."))
            for path in paths:
                for size in hub.download(listing[path], staging / Path(path).name):
                    emit(Progress(name, finished + size, total, "bytes"))
                finished += listing[path].size
            emit(Progress(name, total, total, "bytes"))
        if model == TINY:
            from kodik_cli.providers.local.convert import convert_granite

            emit(Notice(f"Converting {name} to GGUF."))
            convert_granite(staging, staging / f"tiny{CHAT}", cancel)
            for path in paths:
                (staging / path).unlink()
        shutil.rmtree(self.folder, ignore_errors=True)
        staging.rename(self.folder)


def pull(
    name: str, profile: Profile, cancel: CancelToken, emit: Emit, *, kind: str | None = None
) -> Path:
    """The model's file, downloaded if need be. `kind` is the suffix that it must have."""
    source = sources.parse_name(name)
    require_extra()
    if isinstance(source, HubModel):
        download = _Download(source, profile)
        if not _model_file(download.folder):
            profile.create()
            if is_locked(download.lock):
                emit(Notice(f"Waiting for another kodik to finish downloading {name}."))
            with locked(download.lock, cancel):
                if not _model_file(download.folder):
                    download.install((kind,) if kind else (CHAT, EMBEDDING), cancel, emit)
        source = _model_file(download.folder) or download.folder
    if kind and (source.suffix == CHAT) != (kind == CHAT):
        purpose = "chat" if kind == CHAT else "embeddings"
        raise UsageError(f"{name} cannot serve for {purpose}: that takes a {kind} model.")
    return source


def is_here(name: str, profile: Profile) -> bool:
    source = sources.parse_name(name)
    return isinstance(source, Path) or _model_file(_Download(source, profile).folder) is not None


def remove(name: str, profile: Profile) -> int:
    """Delete a download, finished or not, and return the bytes freed."""
    source = sources.parse_name(name)
    if isinstance(source, Path):
        raise UsageError(f"kodik did not download {source}, so it will not delete it.")
    download = _Download(source, profile)
    if is_locked(download.lock):
        raise ConflictError(f"{name} is being downloaded. Stop that first.")
    present = [path for path in (download.folder, download.staging) if path.is_dir()]
    if not present:
        raise NotFoundError(f"{name} is not downloaded. `kodik models list` shows what is.")
    freed = sum(map(_size, present))
    for path in present:
        shutil.rmtree(path)
    return freed


def installed(profile: Profile) -> list[LocalModel]:
    models = []
    for folder in sorted(profile.models.glob("*@*")):
        if file := _model_file(folder):
            repository, variant, revision = folder.name.replace("+", "/").split("@")
            name = sources.name_of(HubModel(repository, variant, revision))
            models.append(LocalModel(name, file, _size(folder)))
    return models


def _model_file(folder: Path) -> Path | None:
    """Of several shards, the first."""
    files = (path for path in folder.glob("*") if path.suffix in (CHAT, EMBEDDING, WEIGHTS))
    return min(files, default=None)


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.iterdir())
