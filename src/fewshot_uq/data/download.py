"""Downloads that resume, and that are checked before they are trusted."""

import gzip
import os
import shutil
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import requests
import urllib3
from filelock import FileLock
from requests.adapters import HTTPAdapter, Retry

from fewshot_uq.runtime.errors import InputError, first_line
from fewshot_uq.runtime.files import cache_folder
from fewshot_uq.runtime.progress import log, progress_bar
from fewshot_uq.version import __version__

_CONNECT_SECONDS, _READ_SECONDS = 5, 30
_LONGEST_WAIT = 600  # seconds
_ATTEMPTS = 5  # at one address, as long as each brings more bytes


@dataclass(frozen=True)
class Remote:
    name: str
    addresses: tuple[str, ...]
    fault: Callable[[Path], str | None]  # what is wrong with a copy, if anything


class _RefusedError(Exception):
    """This address does not have the file."""


class _Waiting(Retry):
    """Waits as long as a busy server asks, within reason, and says so."""

    def parse_retry_after(self, retry_after: str) -> float:
        """urllib3 takes only a whole number or a date, and else gives up the request."""
        with suppress(ValueError):
            return max(0.0, float(retry_after))
        with suppress(urllib3.exceptions.InvalidHeader):
            return super().parse_retry_after(retry_after)
        return 0

    def get_retry_after(self, response: Any) -> float | None:
        if (seconds := super().get_retry_after(response)) and seconds > _LONGEST_WAIT:
            raise _RefusedError(f"it is busy, and asks to be left alone for {seconds:.0f} s")
        log.info("The server is busy. Waiting %s.", f"{seconds:.0f} s" if seconds else "a little")
        return seconds


def _patient_session() -> requests.Session:
    retry = _Waiting(
        _ATTEMPTS,
        connect=0,
        read=False,
        other=0,
        status_forcelist=(429, 503),
        backoff_factor=2,
        raise_on_status=False,
    )
    session = requests.Session()
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(max_retries=retry))
    return session


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _transfer(address: str, part: Path) -> None:
    """Complete `part`, from where it ends if the server allows."""
    have = _size(part)
    # Some hosts refuse the library's own User-Agent.
    headers = {"Accept-Encoding": "identity", "User-Agent": f"fewshot-uq/{__version__}"}
    if have:
        headers["Range"] = f"bytes={have}-"
    timeout = (_CONNECT_SECONDS, _READ_SECONDS)
    with (
        _patient_session() as session,
        session.get(address, headers=headers, stream=True, timeout=timeout) as response,
    ):
        if response.status_code == requests.codes.range_not_satisfiable:
            return  # nothing more to get: the check decides whether it is whole
        if not response.ok:
            raise _RefusedError(f"HTTP status {response.status_code}")
        if "html" in response.headers.get("Content-Type", ""):
            raise _RefusedError("it sent a web page in place of the file")
        if response.status_code != requests.codes.partial_content:
            have = 0
        length = response.headers.get("Content-Length")
        total = have + int(length) if length else None
        bar = progress_bar(part.stem, total, "B", initial=have, unit_scale=True)
        # Servers call a .gz file "encoded" too, so only the check can tell whether to unpack.
        is_gzip = "gzip" in response.headers.get("Content-Encoding", "").casefold()
        with bar, part.open("ab" if have else "wb") as file:
            for block in response.raw.stream(2**16, decode_content=not is_gzip):
                bar.update(file.write(block))


def _unpacked(part: Path) -> bool:
    """Take one layer of gzip off, if it has one."""
    plain = part.with_suffix(".plain")
    try:
        with gzip.open(part) as packed, plain.open("wb") as file:
            shutil.copyfileobj(packed, file)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        plain.unlink()
        return False
    plain.replace(part)
    return True


def _cause(error: Exception) -> str:
    if isinstance(error, requests.exceptions.SSLError):
        reason = getattr(error.args[0], "reason", error)
        return f"TLS failed, {first_line(reason)}; REQUESTS_CA_BUNDLE names certificates to trust"
    if isinstance(error, requests.exceptions.ProxyError):
        return "the proxy could not be used"
    return "no connection" if isinstance(error, requests.ConnectionError) else first_line(error)


def _fetch_from(address: str, remote: Remote, part: Path) -> str | None:
    """Leave a sound copy in `part`, or say why not."""
    is_resumed = _size(part) > 0
    why = "too many attempts"
    for _ in range(_ATTEMPTS):
        before = _size(part)
        try:
            _transfer(address, part)
        except _RefusedError as refusal:
            return str(refusal)
        except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
            if _size(part) <= before:
                return _cause(error)
            why = "the transfer was cut; the same command resumes it"
            continue
        fault = remote.fault(part)
        if fault is None or (_unpacked(part) and remote.fault(part) is None):
            return None
        part.unlink(missing_ok=True)
        if not is_resumed:
            return fault
        is_resumed = False  # the earlier bytes may have been at fault
    return why


def fetch(remote: Remote, root: Path | None = None) -> Path:
    """A checked copy of the file: from `root`, from the cache, or downloaded into the cache."""
    target = cache_folder() / "downloads" / remote.name
    if root is not None and (root / remote.name).is_file():
        if fault := remote.fault(root / remote.name):
            raise InputError(f"{root / remote.name} is not sound: {fault}. Fetch it again.")
        return root / remote.name
    mirrors = os.environ.get("FEWSHOT_UQ_MIRRORS", "").split()
    addresses = [f"{mirror.rstrip('/')}/{remote.name}" for mirror in mirrors] or remote.addresses
    target.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(target.with_name(target.name + ".lock")):
        if target.is_file():
            if fault := remote.fault(target):
                raise InputError(f"{target} is not sound: {fault}. Delete it and run again.")
            return target
        part = target.with_name(target.name + ".part")
        failures = []
        for address in addresses:
            log.info("Downloading %s", address)
            if (why := _fetch_from(address, remote, part)) is None:
                return part.replace(target)
            failures.append(f"{address} ({why})")
    raise InputError(
        f"{remote.name} could not be downloaded from {' or '.join(failures)}. "
        f"Fetch it on a connected machine and save it as {target}."
    )
