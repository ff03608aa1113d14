import numpy as np
import pytest
import torch
import torchvision
from forms import SPLITS, assert_holds, opened, stacked
from helpers import write_folders

import fewshot_uq


def test_python_objects_give_the_same_pool(tmp_path):
    test = SPLITS["test"]
    names, images, labels = stacked(test)
    named, folder = np.array(names)[labels], write_folders(tmp_path, test)
    assert_holds(opened((images, named)), test)
    assert_holds(opened((torch.tensor(images).permute(0, 3, 1, 2) / 255, list(named))), test)
    assert_holds(opened(test), test)
    for transform in (None, torchvision.transforms.ToTensor()):
        dataset = torchvision.datasets.ImageFolder(folder, transform)
        dataset.samples.sort(key=lambda sample: (sample[1], len(sample[0]), sample[0]))
        assert_holds(opened(dataset), test)


@pytest.mark.parametrize(
    ("transform", "words"),
    [
        (torchvision.transforms.Normalize(0.5, 0.2), "without normalisation"),
        (torchvision.transforms.RandomCrop(8), "random"),
    ],
)
def test_data_sets_that_would_mislead_are_refused(tmp_path, transform, words):
    both = torchvision.transforms.Compose([torchvision.transforms.ToTensor(), transform])
    with pytest.raises(fewshot_uq.InputError, match=words):
        opened(torchvision.datasets.ImageFolder(write_folders(tmp_path, SPLITS["test"]), both))


def test_a_dictionary_by_class_may_have_one_feature():
    pool = opened({"low": np.array([[0.5], [1.0]]), "high": np.array([[7.5], [8.0], [9.0]])})
    found = dict(zip(pool.items[:, 0].tolist(), pool.class_of_rows, strict=True))
    assert found == {0.5: "low", 1: "low", 7.5: "high", 8: "high", 9: "high"}


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float32])
def test_arrays_of_zeros_and_ones_are_black_and_white(dtype):
    strokes = np.random.default_rng(0).integers(2, size=(4, 8, 8))
    pool = opened((strokes.astype(dtype), [0, 0, 1, 1]))
    np.testing.assert_array_equal([x.fetch() for x in pool.items], 255 * strokes)
