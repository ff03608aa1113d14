"""Reading text, writing atomically, and where the cache lives."""

import atexit
import functools
import hashlib
import logging
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import charset_normalizer
import platformdirs

from fewshot_uq.runtime.errors import InputError


@functools.cache
def _writable(folder: Path) -> Path:
    """The folder, or where nothing can be written to it, one that lasts for this process."""
    with suppress(OSError):
        if folder.is_absolute():  # without a home folder it starts with ~
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            return folder
    logging.getLogger("fewshot_uq").warning(
        "%s cannot be written, so nothing is cached. Set FEWSHOT_UQ_CACHE.", folder
    )
    atexit.register(shutil.rmtree, made := tempfile.mkdtemp(prefix="fewshot-uq-cache-"), True)
    return Path(made)


def cache_folder() -> Path:
    """Where downloads, unpacked archives and features are kept. It is safe to delete."""
    try:
        chosen = os.environ.get("FEWSHOT_UQ_CACHE")
        return _writable(
            Path(chosen).expanduser().absolute()
            if chosen
            else platformdirs.user_cache_path("fewshot-uq")
        )
    except RuntimeError:  # there is no home folder
        return _writable(Path("~"))


def read_text(path: Path) -> str:
    """A text file as editors and spreadsheets save it."""
    encodings = ["utf_8", "utf_16", "utf_32", "cp1252"]
    readings = charset_normalizer.from_path(path, cp_isolation=encodings, threshold=1.0)
    text = min(readings, key=lambda reading: encodings.index(reading.encoding), default=None)
    if text is None:
        raise InputError(f"{path} is not a text file. Save it as UTF-8.")
    return str(text)


def file_digest(path: Path, algorithm: str = "sha256") -> str:
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, lambda: hashlib.new(algorithm, usedforsecurity=False))
    return digest.hexdigest()


def text_digest(*parts: object) -> str:
    """A short fingerprint of values whose `repr` is stable."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is whole and on the disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode(errors="backslashreplace"))
