"""How often the threshold "auto" answers "none of these", with 5 examples of 5 classes.

    python scripts/measure_rejection.py mini-imagenet@test --junk omniglot-evaluation.zip
        [--junk SOURCE ...] [--backbone conv4 --checkpoint FILE] [--validation]

Junk is also blank images and noise. With --validation they have another seed, and each source gives
images of its first half, where it otherwise gives those of its second. Features are extracted once,
so the classifier's own patterns are passed as outliers; and then left out, to show what they add.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from timing import parser

import fewshot_uq
from fewshot_uq.classifier.rejection import patterns
from fewshot_uq.config.backbone import DEFAULT_BACKBONE
from fewshot_uq.data.examples import open_support
from fewshot_uq.data.images import decode
from fewshot_uq.data.pool import StoredImage

N_WAY, N_SHOT = 5, 5
SIDE = 84
IMAGES_A_CLASS, IMAGES_A_KIND = 28, 40


def pixels(images: list[StoredImage]) -> np.ndarray:
    return np.stack([decode(image).resize((SIDE, SIDE)) for image in images])


def made_junk(rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Fills from black to white and in colours; uniform and Gaussian noise."""
    half = IMAGES_A_KIND // 2
    shape = half, SIDE, SIDE, 3
    greys = np.linspace(0, 255, half).repeat(3).reshape(half, 3)
    fills = np.concatenate([greys, rng.integers(256, size=(half, 3))])
    gaussian = 128 + rng.uniform(20, 80, (half, 1, 1, 1)) * rng.normal(size=shape)
    noise = np.concatenate([rng.integers(256, size=shape), gaussian.clip(0, 255)])
    blank = np.broadcast_to(fills[:, None, None], noise.shape)
    return {"blank": blank.astype(np.uint8), "noise": noise.astype(np.uint8)}


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("source")
    arguments.add_argument("--junk", action="append", default=[])
    arguments.add_argument("--backbone", default=DEFAULT_BACKBONE)
    arguments.add_argument("--checkpoint")
    arguments.add_argument("--data-root", type=Path)
    arguments.add_argument("--tasks", type=int, default=500)
    arguments.add_argument("--validation", action="store_true")
    given = arguments.parse_args()
    rng = np.random.default_rng(2 if given.validation else 1)

    def features(images: np.ndarray) -> np.ndarray:
        backbone = {"model": given.backbone, "checkpoint": given.checkpoint}
        source = images, np.zeros(len(images), int)
        return fewshot_uq.extract(source, backbone=backbone, device=given.device)[0]

    junk = made_junk(rng)
    for text in given.junk:
        first, second = np.array_split(open_support(text, given.data_root).items, 2)
        chosen = rng.choice(first if given.validation else second, IMAGES_A_KIND, replace=False)
        junk[Path(text).stem] = pixels(chosen)
    junk = {kind: features(images) for kind, images in junk.items()}
    pool = open_support(given.source, given.data_root)
    pool = pool.take(pool.first_rows(IMAGES_A_CLASS))
    real = features(pixels(pool.items))
    by_class = np.stack([real[pool.labels == label] for label in range(len(pool.classes))])
    own_patterns = features(patterns(SIDE))

    rates = []
    for _ in range(given.tasks):
        drawn = np.stack([rng.permutation(rows) for rows in rng.permutation(by_class)])
        support = np.concatenate(drawn[:N_WAY, :N_SHOT])
        queries = {
            "real queries": np.concatenate(drawn[:N_WAY, N_SHOT:]),
            "held-out classes": np.concatenate(drawn[N_WAY:, :N_SHOT]),
        }
        for rule, outliers in {"auto": own_patterns, "without the patterns": None}.items():
            classifier = fewshot_uq.FewShotClassifier(threshold="auto", device=given.device)
            classifier.fit(support, np.arange(N_WAY).repeat(N_SHOT), outliers=outliers)
            sets = queries | junk
            kinds = np.repeat(list(sets), [len(rows) for rows in sets.values()])
            is_rejected = classifier.predict(np.concatenate(list(sets.values()))) == -1
            rates += [(rule, kind, 100 * is_rejected[kinds == kind].mean()) for kind in sets]
    frame = pd.DataFrame(rates, columns=["rule", "images", "rejected"])
    by_kind = frame.groupby(["rule", "images"], sort=False).rejected
    print("Rejected, in percent, over the tasks:")
    print(by_kind.describe(percentiles=[0.1, 0.9])[["mean", "10%", "90%"]].round(1))


if __name__ == "__main__":
    main()
