"""No group stands on both sides of an episode."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import blobs, encoded, layout
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import fewshot_uq
from fewshot_uq import InputError
from fewshot_uq.config.fewshot import Config
from fewshot_uq.fewshot.episode_plan import calibration_set, episode_sets
from fewshot_uq.fewshot.inputs import open_inputs
from fewshot_uq.sampling.disjoint import disjoint_twin
from fewshot_uq.sampling.episode_set import EpisodeSet
from fewshot_uq.sampling.episodes import make_setting


def opened(**settings):
    return open_inputs(Config.load(None, settings))


def grouped(sizes, groups):
    return replace(layout(sizes), groups=np.unique(groups, return_inverse=True)[1])


@given(st.integers(0, 10**6), st.integers(1, 5), st.booleans(), st.sampled_from([None, 3]))
def test_episodes_are_sound(seed, n_shot, spans_classes, balance):
    groups = np.random.default_rng(seed).integers(0, 40, 480)
    inside = grouped([60] * 8, groups if spans_classes else groups // 3 + np.arange(480) // 60 * 40)
    drawn = EpisodeSet(
        make_setting(3, n_shot, 4), 8, seed, inside, (inside,), query_balance=balance
    )
    episodes = drawn.take(range(8))
    assert np.array_equal(drawn.take(range(5, 8)).query, episodes.query[5:])
    for n, support in enumerate(episodes.support):
        query, held_out = episodes.query[n].ravel(), episodes.ood[0][n]
        labels = episodes.labels[n] if balance else np.arange(3).repeat(4)
        assert set(inside.groups[support.ravel()]).isdisjoint(inside.groups[[*query, *held_out]])
        assert len({*support.flat, *query, *held_out}) == support.size + 24
        assert (inside.labels[support] == inside.labels[support[:, :1]]).all()
        assert (inside.labels[query] == inside.labels[support[labels, 0]]).all()
        assert set(inside.labels[held_out]).isdisjoint(inside.labels[support[:, 0]])


def test_with_room_a_support_set_is_any_k_images():
    inside = grouped([40] * 3, np.arange(120) // 4)
    episodes = EpisodeSet(make_setting(2, 2), 6000, 0, inside, ()).take(range(6000))
    for rows in episodes.support[:, 0, 1], episodes.query[:, 1, -1]:
        assert stats.chisquare(np.bincount(rows, minlength=120)).pvalue > 0.001
    are_mates = np.ptp(episodes.support // 4, axis=2) == 0
    assert stats.binomtest(are_mates.sum(), are_mates.size, 3 / 39).pvalue > 0.001


def test_few_groups_are_enough_if_they_can_be_split():
    inside = grouped([24] * 3, np.arange(72) // 6)
    episodes = EpisodeSet(make_setting(3, 5), 50, 0, inside, ()).take(range(50))
    assert not (episodes.support[..., None] // 6 == episodes.query[:, :, None] // 6).any()
    with pytest.raises(InputError, match=r"24 images of '0' are in 4 group\(s\), too few"):
        EpisodeSet(make_setting(3, 7), 50, 0, inside, ())


def test_the_disjoint_twin_uses_no_group_twice():
    inside = grouped([90] * 6, np.arange(540) // 3)
    twin, _ = disjoint_twin(EpisodeSet(make_setting(2, 1, 4), 10, 0, inside, ()))
    rows = np.concatenate([twin.given["support"], twin.given["query"]], 2)
    assert len(rows) > 10
    assert len(np.unique(rows // 3)) == rows.size


def test_duplicates_are_a_group_in_test_and_calibration_episodes():
    inside, other = ([x[::2].repeat(2, 0) for x in blobs(seed)] for seed in (0, 1))
    config = Config.load(
        None, {"id": tuple(inside), "calibration": tuple(other), "ways": 3, "shots": 5}
    )
    inputs = open_inputs(config, fits_steps=True)
    (tested,) = episode_sets(config, inputs)
    for drawn in tested, calibration_set(tested, config, inputs):
        episodes = drawn.take(range(50))
        assert not (episodes.support[..., None] // 2 == episodes.query[:, :, None] // 2).any()


def test_a_few_repeats_leave_the_standard_episodes():
    rows, labels = blobs()
    rows[1] = rows[0]
    assert opened(id=(rows, labels)).inside.groups is None


def test_episodes_that_were_drawn_without_the_groups_are_refused(cli, features, tmp_path):
    rows, labels = blobs()
    np.savez(tmp_path / "twice.npz", features=rows[::2].repeat(2, 0), labels=labels)
    twice = features | {"id": tmp_path / "twice.npz"}
    assert cli("episodes", **features, out=tmp_path / "plain").status == 0
    assert cli("episodes", **twice, out=tmp_path / "grouped").status == 0
    with pytest.raises(InputError, match="one group"):
        fewshot_uq.run(**twice, heads="prototype", episodes_from=tmp_path / "plain")
    replayed = fewshot_uq.run(**twice, heads="prototype", episodes_from=tmp_path / "grouped")
    assert replayed.per_episode().equals(fewshot_uq.run(**twice, heads="prototype").per_episode())


def write_views(root, name_of, are_alike):
    """3 classes of 4 things with 3 views each. Returns each file's thing, by class and name."""
    rng, things = np.random.default_rng(0), {}
    for label, thing in np.ndindex(3, 4):
        (root / f"kind{label}").mkdir(parents=True, exist_ok=True)
        looks = rng.integers(30, 200, (4, 4, 3)).repeat(2, 0).repeat(2, 1)
        for view in range(3):
            image = np.rot90(looks, view) + rng.integers(0, 9, looks.shape)
            image = image if are_alike else rng.integers(0, 256, looks.shape)
            path = root / f"kind{label}" / f"{name_of(label, thing, view)}.png"
            path.write_bytes(encoded(image.astype(np.uint8)))
            things[str(path)] = 4 * label + thing
    return things


@pytest.mark.parametrize(
    ("name_of", "needs_likeness"),
    [
        (lambda c, t, v: f"{'wxyz'[t]}_jpg.rf.{7 ** (40 + v) % 16**32:032x}", False),
        (lambda c, t, v: f"{t}" + ["", "_flip", "_rot90"][v], False),
        (lambda c, t, v: f"IMG_000{t}_aug{v}", False),
        (lambda c, t, v: f"img{t}_aug_{v}", False),
        (lambda c, t, v: f"aug{v}_img_{t}", False),
        (lambda c, t, v: "wxyz"[t] + ["", " - Copy", " - Copy (2)"][v], False),
        (lambda c, t, v: ["", "Copy of ", "flipped_"][v] + f"photo {t}", False),
        (lambda c, t, v: f"patient{c}{t}_slice{v}", False),
        (lambda c, t, v: f"person{c}{t}_virus_{t}{v}", False),
        (lambda c, t, v: f"clip{c}{t}_frame_00{v}", False),
        (lambda c, t, v: f"0000{t}_00{v}", True),
        (lambda c, t, v: f"SOB_B_A-14-2254{t}AB-40-00{v}", True),
        (lambda c, t, v: f"img_{t}_{['dusk', 'fog', 'sepia'][v]}", True),
        (lambda c, t, v: f"{['dusk', 'fog', 'sepia'][v]}-{t}", True),
        (lambda c, t, v: f"aug_{t}_{v}", True),
        (lambda c, t, v: f"img{t}" + ["", "_flip", "_sepia"][v], True),
    ],
)
def test_names_that_show_groups(name_of, needs_likeness, tmp_path):
    things = write_views(tmp_path, name_of, needs_likeness)
    data = opened(id=tmp_path).inside
    truth = np.array([things[image.name] for image in data.pool.items])
    assert np.array_equal(data.groups[:, None] == data.groups, truth[:, None] == truth)


@pytest.mark.parametrize(
    "name_of",
    [
        lambda c, t, v: f"n0193011{c}0000{t}{v}",
        lambda c, t, v: f"Black_Footed_Albatross_00{t}{v}_796{c}{v}",
        lambda c, t, v: f"010{c}_{t}{v}",
        lambda c, t, v: f"img_0{t}{v}",
        lambda c, t, v: f"images ({t}{v})",
        lambda c, t, v: f"black_rot_{t}{v}",
        lambda c, t, v: f"flip_flop_{t}{v}",
        lambda c, t, v: f"cat_aug{t}{v}",
        lambda c, t, v: f"crop_{t}{v}",
        lambda c, t, v: f"case_{t}{v}",
        lambda c, t, v: f"person{c}_{t}{v}",
        lambda c, t, v: f"batch{t}_{v}",
    ],
)
def test_ordinary_names_show_none(name_of, tmp_path):
    write_views(tmp_path, name_of, are_alike=False)
    assert opened(id=tmp_path).inside.pool.groups is None


def test_groups_survive_extraction_and_reach_an_ood_set(images, tmp_path):
    write_views(tmp_path / "scans", lambda c, t, v: f"patient{t}_{v}", are_alike=False)
    file = tmp_path / "scans.npz"
    fewshot_uq.extract(tmp_path / "scans", backbone=images["backbone"], out=file)
    patients = np.arange(24) % 12 // 3
    for source in tmp_path / "scans", file:
        settings = {"id": f"{source}@kind0,kind1", "ood": f"{source}@kind2"}
        config = Config.load(None, settings | {"ways": 2, "shots": 2, "queries": 1})
        episodes = episode_sets(config, open_inputs(config))[0].take(range(50))
        for support, query, ood in zip(
            episodes.support, episodes.query, *episodes.ood, strict=True
        ):
            assert set(patients[support.ravel()]).isdisjoint(patients[[*query.flat, *ood]])


def test_a_list_may_say_that_its_names_show_no_groups(tmp_path):
    things = write_views(tmp_path, lambda c, t, v: f"img{t}_aug{v}", False)
    rows = (f"{path},kind{thing // 4}\n" for path, thing in things.items())
    (tmp_path / "list.csv").write_text("filename,label\n" + "".join(rows))
    assert opened(id=tmp_path / "list.csv").inside.groups is not None
    assert opened(id=f"{tmp_path}/list.csv@group=none").inside.groups is None
