import json
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from helpers import FEATURE_HEADS, blobs, encoded, pictures, tiny_network, write_folders
from PIL import Image
from sklearn.metrics import accuracy_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from fewshot_uq import FewShotClassifier, InputError

ROWS, LABELS = blobs(classes=6, size=200, width=64)
NAMES = np.array(list("uvwxyz"))[LABELS]
IS_KNOWN, PLACE = LABELS < 3, np.arange(1200) % 200


@parametrize_with_checks([FewShotClassifier(), FewShotClassifier("softmax(penalty=0.001)")])
def test_scikit_learns_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("head", FEATURE_HEADS)
def test_every_head_fits_classes_of_unequal_size(head):
    support = IS_KNOWN & (PLACE < 3 + LABELS)
    others = {"base": blobs(1, width=64), "calibration": blobs(2, width=64), "outliers": ROWS[-12:]}
    classifier = FewShotClassifier(head).fit(ROWS[support], NAMES[support], **others)
    assert pickle.loads(pickle.dumps(classifier)).score(ROWS[IS_KNOWN], NAMES[IS_KNOWN]) > 0.85


def test_none_of_these_and_the_two_uncertainties():
    support = IS_KNOWN & (PLACE < 30)
    classifier = FewShotClassifier(threshold="auto").fit(ROWS[support], NAMES[support])
    frame, answers = classifier.predict_uncertainty(ROWS), classifier.predict(ROWS)
    assert 0.01 < frame.none_of_these[IS_KNOWN & ~support].mean() < 0.1
    assert frame.none_of_these[~IS_KNOWN].mean() > 0.9
    assert list(answers) == list(frame["class"].where(~frame.none_of_these, "none of these"))
    assert (frame.none_of_these == (classifier.score_samples(ROWS) < classifier.threshold_)).all()
    np.testing.assert_array_equal(frame[["p_u", "p_v", "p_w"]], classifier.predict_proba(ROWS))
    assert (
        frame.distributional_uncertainty[~IS_KNOWN].median()
        > frame.distributional_uncertainty[IS_KNOWN].median()
    )
    between = classifier.predict_uncertainty([(ROWS[:30] + ROWS[200:230]).mean(0) / 2])
    assert between.data_uncertainty[0] > 5 * frame.data_uncertainty[IS_KNOWN].median()


def test_mistakes():
    rows, names = ROWS[::200], NAMES[::200]
    for options, words in ({"threshold": "auto"}, "two examples"), ({"head": "kl-pn"}, "outliers"):
        with pytest.raises(InputError, match=words):
            FewShotClassifier(**options).fit(rows, names)
    with pytest.raises(InputError, match="single image"):
        FewShotClassifier().fit(rows, names).predict(np.zeros((8, 8, 3)))
    assert FewShotClassifier(threshold=1e9).fit(rows, range(6)).score(rows, range(6)) == 0
    with pytest.raises(InputError, match="fitted on features"):
        FewShotClassifier().fit(rows, names).predict([Image.new("RGB", (8, 8))])


def test_images_in_any_form_and_the_command_line_agree(cli, images, tmp_path):
    by_class = pictures(["=ant", "bee"], 6)
    support = write_folders(tmp_path / "support", {name: x[:4] for name, x in by_class.items()})
    query = write_folders(tmp_path / "query", {"deep/down": by_class["=ant"][4:]})
    (query / "z.png").write_bytes(encoded(by_class["bee"][5]))
    settings = {
        "support": support,
        "query": query,
        "backbone": images["backbone"],
        "out": tmp_path / "p.csv",
    }
    assert cli("predict", **settings, threshold=-1e9).status == 0
    frame = pd.read_csv(tmp_path / "p.csv")
    assert list(frame["class"]) == ["'=ant", "'=ant", "bee"]
    assert not frame.none_of_these.any()
    cli("predict", **settings).refused("exists")

    arrays = np.concatenate([x[:4] for x in by_class.values()])
    for given in (arrays, [Image.fromarray(x) for x in arrays], sorted(support.rglob("*.png"))):
        classifier = FewShotClassifier(backbone=images["backbone"]).fit(
            given, np.repeat(list(by_class), 4)
        )
        np.testing.assert_allclose(
            classifier.predict_proba(list(frame.image))[:, 1], frame.p_bee, rtol=1e-6
        )
    assert (
        FewShotClassifier(backbone=tiny_network()).fit(arrays, [0] * 4 + [1] * 4).n_features_in_
        == 8
    )


def test_a_classifier_with_a_users_loss_and_images_survives_pickling(images, tmp_path):
    loss = "mine = lambda a, y: (a.sum(1, True) / a.gather(1, y[:, None])).log()"
    (tmp_path / "mine.py").write_text(loss)
    classifier = FewShotClassifier(f"{tmp_path}/mine.py:mine", backbone=images["backbone"])
    classifier.fit(images["id"])
    (tmp_path / "fitted.pkl").write_bytes(pickle.dumps(classifier))
    program = (
        "import pickle, sys; fitted = pickle.load(open(sys.argv[1], 'rb')); "
        "print(fitted.predict_proba(sys.argv[2]).tolist())"
    )
    command = [sys.executable, "-c", program, tmp_path / "fitted.pkl", images["ood"]]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    np.testing.assert_allclose(json.loads(printed), classifier.predict_proba(images["ood"]), 1e-4)


@pytest.mark.parametrize("head", ["density", "prototype", "protonet", "knn"])
@pytest.mark.parametrize(("spread", "offset"), [(1, 0), (3, 0), (3, 20), (5, 0)])
def test_confidence_is_near_accuracy_on_any_features(head, spread, offset):
    gaps = []
    for seed in range(8):
        rows, labels = blobs(seed, classes=5, size=45, width=64, spread=spread)
        rows, is_support = rows + offset, np.arange(225) % 45 < 5
        classifier = FewShotClassifier(head).fit(rows[is_support], labels[is_support])
        shares = classifier.predict_proba(rows[~is_support])
        gaps.append(shares.max(1).mean() - (shares.argmax(1) == labels[~is_support]).mean())
    assert abs(np.mean(gaps)) < 0.12


@pytest.mark.parametrize("head", ["pt-map", "tim(steps=300, learning_rate=0.01)", "oslo"])
@pytest.mark.parametrize("count", [1, 20])
def test_a_users_own_images_need_not_come_in_equal_shares(head, count):
    support = IS_KNOWN & (PLACE < 5)
    classifier = FewShotClassifier(head).fit(ROWS[support], NAMES[support])
    assert set(classifier.predict(ROWS[300 : 300 + count])) == {"v"}


def test_numbered_classes_get_a_number_for_none_of_these():
    support = IS_KNOWN & (PLACE < 30)
    classifier = FewShotClassifier(threshold="auto").fit(ROWS[support], LABELS[support])
    assert accuracy_score(np.where(IS_KNOWN, LABELS, -1), classifier.predict(ROWS)) > 0.9


def test_folders_give_what_the_command_gives(cli, images, tmp_path):
    settings = {"support": images["id"], "query": images["ood"], "backbone": images["backbone"]}
    cli("predict", **settings, out=tmp_path / "p.csv")
    expected = pd.read_csv(tmp_path / "p.csv", index_col="image")
    classifier = FewShotClassifier(backbone=images["backbone"]).fit(images["id"])
    found = classifier.predict_uncertainty(images["ood"])
    pd.testing.assert_frame_equal(found, expected, check_names=False)
    assert classifier.score(str(images["id"])) == 1
