"""Unpacking zip and tar archives into the cache, within limits."""

import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from filelock import FileLock

from fewshot_uq.runtime.errors import InputError, first_line
from fewshot_uq.runtime.files import cache_folder, file_digest
from fewshot_uq.runtime.progress import progress_bar

ARCHIVE_ENDINGS = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
MAX_MEMBERS = 5_000_000
MAX_EXPANSION = 200  # times the archive's size, once past FREE_BYTES
FREE_BYTES = 2**30


class _Member(NamedTuple):
    name: str
    size: int
    open: Callable[[], Any]


def _zip_members(archive: zipfile.ZipFile) -> Iterator[_Member]:
    for member in archive.infolist():
        name = member.filename
        declares_utf8 = member.flag_bits & 0x800
        if not declares_utf8:
            with suppress(UnicodeError):  # macOS writes UTF-8 without saying so
                name = name.encode("cp437").decode()
        if not name.endswith(("/", "\\")):
            yield _Member(name, member.file_size, partial(archive.open, member))


def _tar_members(archive: tarfile.TarFile) -> Iterator[_Member]:
    for member in archive:
        if member.isfile():
            yield _Member(member.name, member.size, partial(archive.extractfile, member))
        elif not member.isdir():
            raise InputError(
                f"{archive.name!s} holds '{member.name}', which is a link or a device. "
                "Unpack the archive yourself and give the folder."
            )


def _checked(members: Iterator[_Member], path: Path) -> list[_Member]:
    """All the members, vetted before any is written."""
    room = max(FREE_BYTES, MAX_EXPANSION * path.stat().st_size)
    accepted = []
    for member in members:
        name = PureWindowsPath(member.name)  # reads both kinds of slash, and drives
        if name.anchor or ".." in name.parts:
            raise InputError(f"{path} holds '{member.name}', which points outside the archive.")
        accepted.append(member)
        room -= member.size
        if room < 0 or len(accepted) > MAX_MEMBERS:
            raise InputError(
                f"{path} expands to over {MAX_EXPANSION} times its size or {MAX_MEMBERS:,} files, "
                "which is the limit. If you trust it, unpack it yourself and give the folder."
            )
    return accepted


def _extract(members: list[_Member], folder: Path) -> None:
    """Not `extractall`: it has no filter before Python 3.11.4, and keeps backslashes in names."""
    for member in progress_bar("Unpacking", len(members), "file", iterable=members):
        target = folder.joinpath(*PureWindowsPath(member.name).parts)
        target.parent.mkdir(parents=True, exist_ok=True)
        with member.open() as source, target.open("wb") as file:
            shutil.copyfileobj(source, file)


def unpack(path: Path) -> Path:
    """A cached folder with the archive's content."""
    folder = cache_folder() / "unpacked" / file_digest(path)[:24]
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if folder.is_dir():
            return folder
        draft = folder.with_suffix(".tmp")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        try:
            if path.suffix.casefold() == ".zip":
                with zipfile.ZipFile(path) as zipped:
                    _extract(_checked(_zip_members(zipped), path), draft)
            else:
                with tarfile.open(path) as tarred:
                    _extract(_checked(_tar_members(tarred), path), draft)
            draft.rename(folder)
        except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, RuntimeError) as error:
            raise InputError(f"{path} cannot be unpacked ({first_line(error)}).") from error
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    return folder
