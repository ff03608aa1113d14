import numpy as np
import pytest
from helpers import blobs
from sklearn.datasets import load_digits, load_sample_images

from fewshot_uq import FewShotClassifier, InputError

SIDE = 48


def crops(count, rng):
    """Of three places in scikit-learn's two photographs."""
    temple, flower = load_sample_images().images
    places = [(temple, 130, 130), (temple, 300, 330), (flower, 140, 230)]
    images = [
        photo[top + down :, left + right :][: 2 * SIDE : 2, : 2 * SIDE : 2]
        for photo, top, left in places
        for down, right in rng.integers(0, 30, (count, 2))
    ]
    return np.array(images), np.arange(3).repeat(count)


def test_junk_is_rejected_and_photographs_are_kept():
    rng = np.random.default_rng(0)
    classifier = FewShotClassifier(threshold="auto", image_size=SIDE).fit(*crops(8, rng))
    real, labels = crops(20, rng)
    assert np.mean(classifier.predict(real) == labels) >= 0.85
    noise = rng.integers(256, size=(10, SIDE, SIDE, 3), dtype=np.uint8)
    blank = np.broadcast_to(noise[:, :1, :1], noise.shape)
    written = (255 - 15 * load_digits().images[:10]).astype(np.uint8)
    junk = [*noise, *blank, *written, 0 * noise[0], 0 * noise[0] + 255]
    frame = classifier.predict_uncertainty(junk)
    assert frame.none_of_these.all()
    assert (frame.score < classifier.threshold_).all()
    np.testing.assert_array_equal(frame.score, classifier.score_samples(junk))


@pytest.mark.parametrize("width", [2, 24])
def test_outliers_reject_junk_that_lies_amid_the_classes(width):
    rng = np.random.default_rng(0)
    labels = np.arange(400) % 2
    rows = 5 + np.eye(2, width)[labels] + 0.2 * rng.normal(size=(400, width))
    junk = 5 + np.eye(2, width).mean(0) + 0.02 * rng.normal(size=(100, width))
    plain = FewShotClassifier("protonet", threshold="auto").fit(rows[:60], labels[:60])
    taught = FewShotClassifier("protonet" if width > 2 else "density", threshold="auto")
    taught.fit(rows[:60], labels[:60], outliers=junk[:50])
    assert width == 2 or np.mean(plain.predict(junk[50:]) == -1) < 0.1
    assert np.mean(taught.predict(junk[50:]) == -1) > 0.9
    assert np.mean(taught.predict(rows[60:]) == -1) < 0.15


def test_real_images_are_kept_even_where_junk_is_just_like_them():
    kept = []
    for seed in range(20):
        rows, labels = blobs(seed, classes=5, size=50)
        place = np.arange(250) % 50
        classifier = FewShotClassifier(threshold="auto")
        classifier.fit(rows[place < 5], labels[place < 5], outliers=rows[place >= 30])
        kept.append(np.mean(classifier.predict(rows[(place >= 5) & (place < 30)]) != -1))
    assert np.mean(kept) >= 0.89


def test_a_threshold_that_is_no_number():
    with pytest.raises(InputError, match="number or 'auto'"):
        FewShotClassifier(threshold="high").fit(*blobs())
