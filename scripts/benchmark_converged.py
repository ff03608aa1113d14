"""Time the table under both protocols, and `softmax` beside scikit-learn's logistic regression.

    python scripts/benchmark_converged.py ID.npz OOD.npz [--device cuda]

scikit-learn fits the same penalised loss on the same episodes, on one thread, which is its
quickest; its time is then divided by the cores. It gives accuracy alone, and ours every metric.
"""

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits
from timing import SETTINGS, parser, prepared, seconds, show, show_first_result

import fewshot_uq
from fewshot_uq.methods.softmax import Softmax
from fewshot_uq.sampling.episodes import Episodes

PEER_EPISODES = 100


def peer_accuracy(features: np.ndarray, episodes: Episodes) -> float:
    """In percent."""
    accuracies = []
    for support, query in zip(episodes.support, episodes.query, strict=True):
        rows, queries = features[support.ravel()], features[query.ravel()]
        labels, truth = (np.arange(len(x)).repeat(x.shape[1]) for x in (support, query))
        penalty = Softmax().penalty * np.square(rows).sum(1).mean()
        model = LogisticRegression(C=1 / penalty, fit_intercept=False, max_iter=1000)
        accuracies.append(model.fit(rows, labels).score(queries, truth))
    return 100 * float(np.mean(accuracies))


def main() -> None:
    options = parser(__doc__)
    options.add_argument("id")
    options.add_argument("ood")
    options.add_argument("--episodes", type=int, default=10_000)
    arguments = options.parse_args()
    data = {"id": arguments.id, "ood": arguments.ood, "device": arguments.device}

    rows = []
    for protocol in ("paper", "converged"):
        fewshot_uq.run(**data, protocol=protocol, episodes=10)  # compiles
        taken = seconds(fewshot_uq.run, **data, protocol=protocol, episodes=arguments.episodes)
        rows.append([protocol, taken])
    show(rows, ["Protocol", "The table, s"], arguments.device, 1)
    show_first_result(data)

    features = np.load(arguments.id)["features"].astype(np.float32)
    features = np.insert(features, 0, 1, axis=1)  # the bias, which is penalised too
    rows = []
    for n_way, n_shot in SETTINGS:
        cell = data | {"heads": "softmax", "ways": n_way, "shots": n_shot}
        found = fewshot_uq.run(**cell, episodes=PEER_EPISODES).to_dataframe()
        accuracy = found.query("metric == 'accuracy'")["mean"].item()
        ours = seconds(fewshot_uq.run, **cell, episodes=2000) / 2000
        _, (episode_set,), _ = prepared(cell | {"episodes": PEER_EPISODES})
        episodes = episode_set.take(range(PEER_EPISODES))
        with threadpool_limits(1):
            gap = peer_accuracy(features, episodes) - accuracy
            theirs = seconds(peer_accuracy, features, episodes) / PEER_EPISODES
        theirs /= torch.get_num_threads()
        rows.append([f"{n_way}w{n_shot}s", 1000 * theirs, 1000 * ours, theirs / ours, gap])
    header = ["Setting", "scikit-learn, ms", "softmax, ms", "Times as fast", "Gap in accuracy"]
    show(rows, header, arguments.device)


if __name__ == "__main__":
    main()
