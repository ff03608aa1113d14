"""The arithmetic in the 12-cell table, and the time that it would take at this CPU's best rate.

    python scripts/count_operations.py ID.npz OOD.npz

Evaluations and iterations are counted on one group of each cell. A multiply-add is one operation.
"""

from collections import Counter
from unittest import mock

import torch
from timing import parser, prepared, seconds, show

from fewshot_uq.fewshot.fitting import Chunk
from fewshot_uq.methods.evidential import EvidentialHead
from fewshot_uq.solvers.protocols import PAPER
from fewshot_uq.solvers.torch.runs import Runs
from fewshot_uq.solvers.traced import trace
from fewshot_uq.tracing.graph import in_order
from fewshot_uq.tracing.series import spelled_out

EPISODES = 10_000


def best_rate(dtype: torch.dtype) -> float:
    """Operations a second in a large matrix product."""
    matrix = torch.ones(2000, 2000, dtype=dtype)
    return 2000**3 / min(seconds(torch.mm, matrix, matrix) for _ in range(3))


def loss_operations(head: EvidentialHead, n_way: int, n_shot: int) -> float:
    """For one row, in float32. A product that only a sum reads is fused with it."""
    formula = spelled_out(trace(head.objective(n_way, n_shot), n_way, PAPER.kl_weights).formula, 32)
    values = [x for x in in_order([*formula.by_row, *formula.by_class]) if x.inputs]
    readers = Counter(x for value in values for x in value.inputs)
    sums = (value for value in values if value.operation in ("add", "sub"))
    fused = {x for value in sums for x in value.inputs if x.operation == "mul" and readers[x] == 1}
    return sum(n_way if x.by_class else 1 for x in values if x not in fused)


def main() -> None:
    options = parser(__doc__)
    for name in ("id", "ood"):
        options.add_argument(name)
    settings = vars(options.parse_args())
    fitting, sets, _ = prepared(settings | {"solver": "torch", "protocol": "paper"})
    counts = Counter()
    width = fitting.tasks.features.shape[1]
    for episodes in sets:
        n_way, n_shot, n_query = episodes.setting
        size = n_way * n_shot
        counts["Gram matrices"] += size * size * width // 2
        for head in ("edl", "iedl"):
            cost = loss_operations(fitting.heads[head, episodes.setting.name].head, n_way, n_shot)
            with (
                mock.patch.object(
                    Runs, "evaluate", autospec=True, side_effect=Runs.evaluate
                ) as evaluate,
                mock.patch.object(Runs, "turn", autospec=True, side_effect=Runs.turn) as turn,
            ):
                fitting(Chunk(range(10), episodes.take(range(10)), [head]))
            remembered = sum(min(n, PAPER.history) for n in range(turn.call_count))
            counts["Losses"] += evaluate.call_count * size * cost
            counts["Gram products"] += turn.call_count * size * size * n_way
            counts["L-BFGS history"] += 4 * remembered * size * n_way
            counts["Weights and logits"] += (size + 2 * n_way * n_query) * width * n_way
    rate = best_rate(torch.float32)
    rows = [[part, EPISODES * n / 1e9, EPISODES * n / rate] for part, n in counts.items()]
    rows.append(["All", *(sum(row[column] for row in rows) for column in (1, 2))])
    show(rows, ["Part", "Billions of operations", "Floor, s"], "cpu", 1)
    print(f"Billions a second: {rate / 1e9:.0f} in float32.")


if __name__ == "__main__":
    main()
