import json
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import layout
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import fewshot_uq
from fewshot_uq.sampling.episode_set import EpisodeSet
from fewshot_uq.sampling.episodes import make_setting, parse_setting_name

EPISODES = Path(__file__).parents[2] / "episodes"
REPLAY = runpy.run_path(str(EPISODES / "replay.py"))


def by_class(layout):
    return [np.flatnonzero(layout.labels == c).tolist() for c in range(len(layout.classes))]


def test_the_generator_gives_splitmix64s_known_first_value():
    assert next(REPLAY["splitmix64"](0)) == 0xE220A8397B1DCDAF


SIZES = st.lists(st.integers(19, 40), min_size=8, max_size=12)


@given(
    SIZES,
    SIZES,
    st.integers(2, 4),
    st.integers(1, 4),
    st.integers(0, 2**63 - 1),
    st.integers(0, 10**6),
)
def test_episodes_are_sound_and_follow_their_definition(
    sizes, ood_sizes, n_way, n_shot, seed, first
):
    inside, outside = layout(sizes, 0), layout(ood_sizes, 1)
    drawn = EpisodeSet(make_setting(n_way, n_shot), first + 3, seed, inside, (inside, outside))
    episodes = drawn.take(range(first, first + 3))
    for i, (support, query, held_out, ood) in enumerate(
        zip(episodes.support, episodes.query, *episodes.ood, strict=True)
    ):
        expected = REPLAY["episode"](
            by_class(inside), by_class(outside), n_way, n_shot, first + i, seed
        )
        assert (support.tolist(), query.tolist(), ood.tolist()) == expected
        rows = np.vstack([np.hstack([support, query])[:, -15:], held_out.reshape(n_way, 15)])
        assert len({*rows.flat, *support.flat}) == rows.size + support.size
        assert (inside.labels[rows] == inside.labels[rows[:, :1]]).all()
        assert len(set(inside.labels[rows[:, 0]])) == 2 * n_way


def test_every_image_is_equally_likely_in_every_role():
    inside = layout([20] * 6)
    episodes = EpisodeSet(make_setting(3, 2), 6000, 0, inside, (inside,)).take(range(6000))
    for rows in (episodes.support[:, 0, 0], episodes.query[:, -1, -1], episodes.ood[0][:, 7]):
        assert stats.chisquare(np.bincount(rows, minlength=120)).pvalue > 0.001


def test_the_standard_sets_keep_their_fingerprints():
    standard = json.loads((EPISODES / "standard.json").read_text())
    for about in standard["sets"].values():
        inside = layout([about["images_per_class"]] * about["classes"])
        for name, expected in about["fingerprints"].items():
            ood = (inside,) if "held_out" in expected else ()
            setting = make_setting(*parse_setting_name(name))
            episodes = EpisodeSet(setting, standard["episodes"], standard["seed"], inside, ood)
            assert episodes.fingerprints() == expected


@pytest.fixture
def exported(cli, features, tmp_path):
    assert (
        cli(
            "episodes", **features | {"ood": [features["ood"], "held-out"]}, out=tmp_path / "e"
        ).status
        == 0
    )
    return tmp_path / "e"


def test_exported_episodes_replay_to_the_same_results(features, exported):
    data = {"id": features["id"], "ood": [features["ood"], "held-out"]}
    drawn = fewshot_uq.run(**features | data)
    replayed = fewshot_uq.run(**data, episodes_from=exported, seed=99)
    pd.testing.assert_frame_equal(replayed.per_episode(), drawn.per_episode())
    assert replayed.provenance["episode_fingerprints"] == drawn.provenance["episode_fingerprints"]
    first = fewshot_uq.run(**data, episodes_from=exported, episodes=10).per_episode()
    expected = drawn.per_episode().query("episode < 10").reset_index(drop=True)
    # An episode's part in a pooled figure depends on the other episodes.
    pd.testing.assert_frame_equal(*(x.drop(columns="pooled_ece") for x in (first, expected)))


def test_export_does_not_overwrite_other_episodes(cli, features, exported):
    cli("episodes", **features, seed=1, out=exported).refused("3w2s.npz", "other episodes")


def test_export_keeps_a_users_files_and_stays_out_of_the_data(cli, features, images, tmp_path):
    (folder := tmp_path / "notes").mkdir()
    (folder / "ood-rows.csv").write_text("Mine.")
    cli("episodes", **features, out=folder).refused("ood-rows.csv")
    assert [(x.name, x.read_text()) for x in folder.iterdir()] == [("ood-rows.csv", "Mine.")]
    cli("episodes", id=images["id"], out=images["id"] / "e").refused("which this command reads")
    outcome = cli("extract", images["id"], backbone=images["backbone"], out=images["id"] / "x.npz")
    outcome.refused("which this command reads")


def put(key, index, value):
    def change(arrays):
        arrays[key][index] = value(arrays) if callable(value) else value

    return change


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (put("query", (2, 0, 0), 240), "row 240"),
        (put("ood", (2, 0), -1), "row -1"),
        (put("query", (2, 0, 0), lambda a: a["support"][2, 0, 0]), "episode 2 uses an image twice"),
        (put("query", (2, 0, 0), lambda a: a["held_out"][2, 0]), "episode 2 mixes classes"),
        (put("held_out", (2, 0), lambda a: a["query"][2, 0, 0]), "holds out one of its own"),
        (lambda a: a.update(query=a["query"] + 0.5), "whole numbers"),
        (lambda a: a.pop("query"), "needs the arrays"),
        (lambda a: a.update(fewshot_uq='{"format_version": 99}'), "newer"),
        (lambda a: a.update(fewshot_uq='{"layouts": 3}'), "damaged"),
        (lambda a: a.update(fewshot_uq="no JSON"), "damaged"),
        (lambda a: a.update(fewshot_uq='{"layouts": {"ood": "x"}}'), "other classes"),
    ],
)
def test_unsound_episode_files_are_refused(cli, features, exported, tmp_path, change, words):
    arrays = dict(np.load(exported / "3w2s.npz"))
    change(arrays)
    np.savez(exported / "3w2s.npz", **arrays)
    settings = features | {"ood": [features["ood"], "held-out"]}
    cli("run", **settings, episodes_from=exported, out=tmp_path / "r").refused("3w2s.npz", words)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"episodes": 21}, "has 20 episodes"),
        ({"ways": 4}, "4w2s.npz"),
        ({"queries": 3}, "15 queries"),
    ],
)
def test_asking_for_what_the_files_lack(cli, features, exported, tmp_path, settings, words):
    cli("run", **features | settings, episodes_from=exported, out=tmp_path / "r").refused(words)
