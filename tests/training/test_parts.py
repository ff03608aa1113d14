import math

import pytest
import torch
from other_device import DEVICE, apple_device
from torch.nn import functional

from fewshot_uq.training.augmentation import augmented
from fewshot_uq.training.history import Epoch, Limits, best_epoch


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def test_flips_and_crops_are_exact_and_differ_within_a_batch():
    image = torch.rand(3, 16, 16)
    padded = functional.pad(image, (2,) * 4)
    crops = [padded[:, y : y + 16, x : x + 16] for y in range(5) for x in range(5)]
    for kinds, options in (
        (["flip"], [image, image.flip(2)]),
        (["crop"], crops),
        (["crop", "flip"], crops + [crop.flip(2) for crop in crops]),
    ):
        batch = augmented(image.expand(600, -1, -1, -1), kinds)
        matches = (batch[:, None] == torch.stack(options)).flatten(2).all(2)
        assert matches.any(1).all() and matches.any(0).all()


def test_rotations_reach_fifteen_degrees():
    image = torch.zeros(1, 101, 101)
    image[0, 49:52, 94:97] = 1
    spots = [
        turned[0].nonzero().float().mean(0) - 50
        for turned in augmented(image.expand(200, -1, -1, -1), ["rotate"])
    ]
    angles = [math.degrees(math.atan2(*spot)) for spot in spots]
    assert (min(angles), max(angles)) == pytest.approx((-15, 15), abs=1)
    assert [float(spot.norm()) for spot in spots] == pytest.approx([45] * 200, abs=0.7)


@pytest.mark.parametrize("kinds", [["flip"], ["zoom", "colour"], ["crop", "rotate"]])
def test_an_apple_gpu_augments_alike(kinds):
    images = torch.rand(20, 3, 8, 8)
    torch.manual_seed(1)
    expected = augmented(images, kinds, 12)
    torch.manual_seed(1)
    with apple_device():
        found = augmented(images.to(DEVICE), kinds, 12).cpu()
    torch.testing.assert_close(found, expected)


def test_the_best_epoch_and_when_to_stop():
    history = [
        Epoch(0, loss, accuracy, 0)
        for loss, accuracy in [(1, 0.5), (3, 0.9), (2, 0.9), (4, 0.8), (4, 0.7)]
    ]
    assert (best_epoch(history, "accuracy"), best_epoch(history, "loss")) == (3, 1)
    stops = [Limits(9, 2, "accuracy").stops_after(history[:count]) for count in range(6)]
    assert stops == [False] * 5 + [True]
    assert Limits(9, 2, "loss").are_passed_by(history)
    assert not Limits(5, 9, "loss").are_passed_by(history)


def test_a_zoom_is_a_rectangle_inside_the_image():
    ramp = (torch.arange(64.0) + 0.5) / 64
    image = torch.stack([ramp.expand(64, 64), ramp[:, None].expand(64, 64)])  # x and y
    zoomed = augmented(image.expand(400, -1, -1, -1), ["zoom"], 16)
    sides = (zoomed.amax((2, 3)) - zoomed.amin((2, 3))) * 16 / 15
    assert zoomed.shape == (400, 2, 16, 16)
    assert zoomed[:, 0].diff(2).abs().max() < 1e-5  # still a ramp, so no border was reached
    assert 0.3 - 1e-3 < sides.prod(1).min() < 0.33 < 0.9 < sides.prod(1).max() <= 1 + 1e-5
    assert (sides[:, 0] / sides[:, 1]).log().abs().max() == pytest.approx(math.log(4 / 3), abs=0.02)


def test_colours_change_within_a_batch_and_stay_in_range():
    image = 0.25 + 0.1 * torch.rand(3, 8, 8)
    changed = augmented(image.expand(400, -1, -1, -1), ["colour"])
    brightness = changed.mean((1, 2, 3)) / image.mean()
    assert (brightness.min(), brightness.max()) == pytest.approx((0.6, 1.4), abs=0.02)
    bright = augmented(torch.rand(50, 3, 8, 8).round(), ["colour"])
    assert 0 <= bright.min() <= bright.max() <= 1
