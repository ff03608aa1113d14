"""Episode files, `<N>w<K>s.npz`: writing them, and checking them against the data on replay."""

import csv
import io
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydantic import BaseModel, PositiveFloat, ValidationError

from fewshot_uq.runtime.errors import InputError, first_line, listed
from fewshot_uq.runtime.files import replacing, text_digest
from fewshot_uq.runtime.progress import log
from fewshot_uq.sampling.episode_set import EpisodeSet, ood_keys
from fewshot_uq.sampling.episodes import make_setting, parse_setting_name, setting_name
from fewshot_uq.sampling.fixed_test import FixedTest
from fewshot_uq.sampling.sampler import Layout

EPISODES_FORMAT = 2  # adds `query_labels`, and is written only with them


class _Header(BaseModel):
    """A file from other code may have any part of it, or none."""

    format_version: int = 1
    origin: str | None = None
    seed: int | None = None
    layouts: dict[str, str] = {}  # each pool's fingerprint, by key
    query_balance: PositiveFloat | None = None


def stored_settings(folder: Path) -> list[tuple[int, int]]:
    """The (N, K) that a folder has files for."""
    found = sorted(filter(None, (parse_setting_name(path.stem) for path in folder.glob("*.npz"))))
    if not found:
        raise InputError(f"{folder} is not a folder with episode files such as 5w1s.npz.")
    return found


def write_episodes(folder: Path, episode_set: EpisodeSet) -> Path:
    episodes = episode_set.take(range(episode_set.count))
    keys = episode_set.ood_keys
    arrays = {"support": episodes.support, "query": episodes.query}
    arrays |= dict(zip(keys, episodes.ood, strict=True))
    layouts = zip(["support", *keys], [episode_set.inside, *episode_set.ood], strict=True)
    header = _Header(
        format_version=1,
        origin=episode_set.origin,
        seed=episode_set.seed,
        layouts={key: layout.fingerprint for key, layout in layouts},
    )
    if isinstance(episode_set, FixedTest):
        arrays = {"support": episodes.support}
    elif episodes.labels is not None:
        arrays["query_labels"] = episodes.labels
        header.format_version = EPISODES_FORMAT
        header.query_balance = episode_set.query_balance
    path = folder / f"{episode_set.setting.name}.npz"
    if path.exists():
        stored = _load(path)
        if not all(np.array_equal(stored.get(key, []), rows) for key, rows in arrays.items()):
            raise InputError(f"{path} already holds other episodes. Choose another --out.")
        return path
    with replacing(path) as file:
        small = {key: rows.astype(np.int32) for key, rows in arrays.items()}
        text = json.dumps(header.model_dump(exclude_unset=True))
        np.savez_compressed(file, allow_pickle=False, fewshot_uq=text, **small)
    return path


def rows_text(layout: Layout, names: list[str]) -> str:
    """What each row number stands for, as CSV, for other code that replays the episodes."""
    text = io.StringIO()
    rows = zip(range(len(names)), np.array(layout.classes)[layout.labels], names, strict=True)
    csv.writer(text, lineterminator="\n").writerows([("row", "class", "image"), *rows])
    return text.getvalue()


def _load(path: Path) -> dict[str, np.ndarray]:
    try:
        with np.load(path, allow_pickle=False) as file:
            return dict(file)
    except Exception as error:
        raise InputError(f"{path} is not a whole .npz file ({first_line(error)}).") from error


def _check_rows(path: Path, key: str, rows: np.ndarray, count: int, layout: Layout) -> None:
    axes = 3 if key in ("support", "query") else 2
    if rows.dtype.kind not in "iu" or rows.ndim != axes or len(rows) != count or not rows.size:
        raise InputError(
            f"{path}: '{key}' must hold whole numbers on {axes} axes, with {count} episodes on "
            f"the first, not {rows.dtype} of shape {rows.shape}."
        )
    if rows.min() < 0 or rows.max() >= len(layout.labels):
        raise InputError(
            f"{path}: '{key}' points to row {rows.min() if rows.min() < 0 else rows.max()}, but "
            f"{layout.name} has rows 0 to {len(layout.labels) - 1}. Use the data it was made for."
        )


def _has_repeats(rows: np.ndarray) -> np.ndarray:
    return (np.diff(np.sort(rows.reshape(len(rows), -1).astype(np.int64))) == 0).any(1)


def _check_meaning(path: Path, arrays: dict[str, np.ndarray], inside: Layout) -> None:
    support = arrays["support"]
    by_class = arrays.get("query", support[:, :, :0])
    query = by_class.reshape(len(support), -1)
    classes = inside.labels[support[:, :, 0]]
    in_order = np.arange(classes.shape[1]).repeat(by_class.shape[2])[None]
    labels = arrays.get("query_labels", in_order)
    is_sorted = (labels[:, 1:] >= labels[:, :-1]).all()
    if labels.shape[1:] != query.shape[1:] or (labels >= classes.shape[1]).any() or not is_sorted:
        raise InputError(f"{path}: 'query_labels' must label each query, in order from 0 to N - 1.")
    has_stray_support = (inside.labels[support] != classes[..., None]).any((1, 2))
    has_stray_query = (inside.labels[query] != np.take_along_axis(classes, labels, 1)).any(1)
    faults = {
        "mixes classes under one label": has_stray_support | has_stray_query,
        "has one class under two labels": _has_repeats(classes),
        "uses an image twice": _has_repeats(np.hstack([support.reshape(len(query), -1), query])),
    }
    if "held_out" in arrays:
        is_own = inside.labels[arrays["held_out"]][:, None] == classes[..., None]
        faults["holds out one of its own classes"] = is_own.any((1, 2))
    for fault, episodes in faults.items():
        if episodes.any():
            raise InputError(
                f"{path}: on {inside.name}, episode {episodes.argmax()} {fault}. "
                "Use the data that the file was made for, in the same row order."
            )


def read_episodes(
    folder: Path,
    n_way: int,
    n_shot: int,
    count: int | None,
    seed: int,
    inside: Layout,
    ood: tuple[Layout, ...],
    test: Layout | None = None,
) -> EpisodeSet:
    """The file's first `count` episodes, or all. OOD sets that it lacks are drawn with `seed`.

    With a fixed `test` set, only the support sets are read.
    """
    path = folder / f"{setting_name(n_way, n_shot)}.npz"
    if not path.is_file():
        present = listed(setting_name(*setting) for setting in stored_settings(folder))
        raise InputError(f"{path} does not exist. The folder has {present}. Set --ways, --shots.")
    stored = _load(path)
    try:
        header = _Header.model_validate_json(str(stored.pop("fewshot_uq", "{}")))
    except ValidationError as error:
        raise InputError(f"{path}: 'fewshot_uq' is damaged. Write the file again.") from error
    if header.format_version > EPISODES_FORMAT:
        raise InputError(f"{path} was written by a newer fewshot-uq. Upgrade to read it.")
    needed = ["support"] if test else ["support", "query"]
    if not set(needed) <= set(stored):
        raise InputError(
            f"{path} needs the arrays {' and '.join(needed)}, but has {listed(stored)}."
        )

    layouts = dict.fromkeys(needed, inside)
    if not test:
        layouts |= dict(zip(ood_keys(inside, ood), ood, strict=True))
    arrays = {}
    available = len(np.atleast_1d(stored["support"]))
    for key, layout in layouts.items():
        if key not in stored:
            log.info("%s has no '%s' rows: drawing them from %s.", path.name, key, layout.name)
            continue
        _check_rows(path, key, stored[key], available, layout)
        if header.layouts.get(key, layout.fingerprint) != layout.fingerprint:
            raise InputError(f"{path} was made for other classes or sizes than {layout.name}'s.")
        arrays[key] = stored[key]
    if "query_labels" in stored and not test:
        _check_rows(path, "query_labels", stored["query_labels"], available, inside)
        arrays["query_labels"] = stored["query_labels"]
    sizes = *arrays["support"].shape[1:], arrays[needed[-1]].shape[1]
    if sizes != (n_way, n_shot, n_way) or n_way < 2:
        raise InputError(f"{path} does not hold {n_way}-way {n_shot}-shot episodes, from 2 ways.")
    if count is not None and count > available:
        raise InputError(f"{path} has {available} episodes, not {count}. Lower or drop --episodes.")
    _check_meaning(path, arrays, inside)
    content = text_digest([(key, rows.astype("<i4").tobytes()) for key, rows in arrays.items()])
    if test:
        fixed = FixedTest.of(arrays["support"][:count], seed, inside, test)
        return replace(fixed, origin=f"file {content}")
    episodes = EpisodeSet(
        make_setting(n_way, n_shot, arrays["query"].shape[2]),
        count=count or available,
        seed=seed,
        inside=inside,
        ood=ood,
        origin=f"file {content}",
        given=arrays,
        query_balance=header.query_balance,
    )
    episodes.refuse_split_groups(path)
    return episodes
