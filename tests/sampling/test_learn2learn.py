"""The bridge, against the real package."""

import importlib.util
import random
import sys

import numpy as np
import pytest
import torch
from drawing import drawn
from helpers import blobs, pictures, tiny_network

import fewshot_uq
from fewshot_uq.sampling.learn2learn import import_learn2learn


@pytest.fixture(scope="module")
def l2l(need):
    need(importlib.util.find_spec("learn2learn"), "run scripts/install_learn2learn.py")
    return import_learn2learn().data


def episodes_of(**settings):
    plan = drawn(settings)
    (episodes,) = plan.episode_sets
    return episodes.take(range(episodes.count)), plan.inputs.inside.pool


def test_its_sampler_is_reproducible_and_leaves_global_randomness_alone(l2l, features):
    state = random.getstate()
    episodes, pool = episodes_of(**features, sampler="learn2learn")
    assert random.getstate() == state
    random.random()
    fewer, _ = episodes_of(**features | {"episodes": 5}, sampler="learn2learn")
    np.testing.assert_array_equal(fewer.query, episodes.query[:5])
    assert (pool.labels[episodes.query] == pool.labels[episodes.support[:, :, :1]]).all()
    for other in {"sampler": "standard"}, {"sampler": "learn2learn", "seed": 1}:
        assert not np.array_equal(episodes_of(**features, **other)[0].query, episodes.query)


def test_repeated_rows_stay_on_one_side(l2l, features):
    rows, labels = (x[::3].repeat(3, 0) for x in blobs())
    episodes, _ = episodes_of(**features | {"id": (rows, labels)}, sampler="learn2learn")
    for support, query in zip(episodes.support // 3, episodes.query // 3, strict=True):
        assert set(support.flat).isdisjoint(query.flat)
    data = l2l.MetaDataset(torch.utils.data.TensorDataset(*map(torch.tensor, (rows, labels))))
    taskset = l2l.Taskset(data, [l2l.transforms.FusedNWaysKShots(data, 3, 20)], num_tasks=5)
    with pytest.raises(fewshot_uq.InputError, match="one group"):
        episodes_of(id=taskset, shots=5)


def test_a_meta_dataset_is_a_data_set(l2l, features):
    dataset = l2l.MetaDataset(torch.utils.data.TensorDataset(*map(torch.tensor, blobs(0))))
    expected = fewshot_uq.run(**features).per_episode()
    assert fewshot_uq.run(**features | {"id": dataset}).per_episode().equals(expected)


@pytest.fixture
def shuffled_images(l2l):
    """Float images from 0 to 255 with channels first, as learn2learn's MiniImagenet yields."""
    images = torch.tensor(np.concatenate(list(pictures("abcde", 8).values()))).permute(0, 3, 1, 2)
    order = torch.randperm(40, generator=torch.Generator().manual_seed(0))
    return l2l.MetaDataset(torch.utils.data.TensorDataset(images[order].float(), order // 8))


def test_a_tasksets_own_transforms_define_the_episodes(l2l, shuffled_images):
    data, t = shuffled_images, l2l.transforms
    steps = [
        t.FusedNWaysKShots(data, 2, 5, filter_labels=[0, 2, 4]),
        t.LoadData(data),
        t.RemapLabels(data),
    ]
    settings = {
        "id": l2l.Taskset(data, steps, num_tasks=12),
        "ood": "held-out",
        "shots": 2,
        "backbone": tiny_network(),
    }
    episodes, pool = episodes_of(**settings)
    assert (episodes.support.shape, episodes.query.shape) == ((12, 2, 2), (12, 2, 3))
    assert set(pool.labels[episodes.query].flat) == {0, 2, 4}
    row = episodes.query[0, 0, 0]
    np.testing.assert_array_equal(
        pool.items[row].fetch(), data[pool.positions[row]][0].permute(1, 2, 0)
    )
    assert fewshot_uq.run(**settings).per_episode().equals(fewshot_uq.run(**settings).per_episode())


def test_a_taskset_that_changes_images_is_refused(l2l, shuffled_images):
    from learn2learn.vision.transforms import RandomClassRotation

    steps = [
        l2l.transforms.FusedNWaysKShots(shuffled_images, 2, 4),
        RandomClassRotation(shuffled_images, [90.0]),
    ]
    with pytest.raises(fewshot_uq.InputError, match="RandomClassRotation"):
        fewshot_uq.run(id=l2l.Taskset(shuffled_images, steps), ood="held-out", shots=1)


def test_without_it_the_error_names_the_script(cli, features, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "learn2learn", None)
    assert cli("run", **features, out=tmp_path / "a").status == 0
    cli("run", **features, sampler="learn2learn", out=tmp_path / "b").refused(
        "scripts/install_learn2learn.py"
    )
