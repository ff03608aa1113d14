"""The contract that every registered head keeps, on any device."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import FEATURE_HEADS, blobs, layout
from other_device import DEVICE, OtherDevice, apple_device
from tasks import QUERY, SUPPORT, close, head, learned, predict

from fewshot_uq import Task
from fewshot_uq.fewshot.features import Offsets
from fewshot_uq.fewshot.fitting import Chunk, Fitting, Purpose
from fewshot_uq.methods.dry_run import TriedHead
from fewshot_uq.methods.tasks import TaskBuilder
from fewshot_uq.sampling.episode_set import EpisodeSet
from fewshot_uq.sampling.episodes import Setting
from fewshot_uq.solvers.solver import Solver


@pytest.mark.parametrize("name", FEATURE_HEADS)
class TestContract:
    def test_it_learns_and_gives_its_declared_scores(self, name):
        before, prediction = (SUPPORT.clone(), QUERY.clone()), predict(name)
        close(prediction.probabilities.sum(-1), torch.ones(4, 15).double(), 1e-12)
        assert (prediction.probabilities.argmax(-1) == torch.arange(15) // 5).double().mean() > 0.9
        scores = prediction.signed_scores()
        assert {head(name).confidence_score, head(name).ood_score} <= set(scores)
        assert all(score.shape == (4, 15) and score.isfinite().all() for score in scores.values())
        assert prediction.converged is None or prediction.converged.all()
        assert all(map(torch.equal, before, (SUPPORT, QUERY)))

    def test_it_uses_the_other_images_only_if_it_says_so_and_never_their_order(self, name):
        whole, alone, reversed_ = (
            predict(name, query=x).signed_scores() for x in (QUERY, QUERY[:, 4:5], QUERY.flip(1))
        )
        are_equal = [torch.allclose(alone[x], whole[x][:, 4:5], 1e-9, 1e-9) for x in whole]
        assert all(are_equal) != head(name).transductive
        for score in whole:
            close(reversed_[score].flip(1), whole[score], 1e-9)

    def test_episode_order_column_order_precision_and_solver_do_not_matter(self, name):
        expected = predict(name).probabilities
        close(predict(name, lambda x: x[[2, 0]]).probabilities, expected[[2, 0]], 1e-9)
        if not head(name).learns:  # what it has learned is of certain columns
            close(predict(name, lambda x: x.flip(-1)).probabilities, expected)
        close(predict(name, lambda x: x.float()).probabilities, expected)
        close(predict(name, kernel=False).probabilities, expected)

    def test_its_search_space_is_valid(self, name):
        for option, values in head(name).search_space.items():
            assert [getattr(head({"head": name, option: x}), option) for x in values] == values

    @pytest.mark.parametrize("stand_in", [OtherDevice, apple_device])
    def test_the_gpu_code_gives_the_same_metrics_and_stays_on_its_device(self, name, stand_in):
        fitting, chunk = one_chunk(name)
        with stand_in():
            found = fitting.to(DEVICE)(chunk)[name]
        expected = fitting(chunk)[name]
        assert found.columns == expected.columns
        close(np.nanmean(found.values, 0), np.nanmean(expected.values, 0))


def one_chunk(*names, protocol="converged"):
    rows = torch.tensor(np.concatenate([blobs(seed)[0] for seed in range(3)]))
    layouts = layout([30] * 8), (layout([30] * 8),)
    episodes = EpisodeSet(Setting(3, 2, 15), 20, 0, *layouts, outliers=layout([240]))
    heads = {(name, "3w2s"): TriedHead(head(name), head(name).transductive) for name in names}
    tasks = TaskBuilder(rows, Solver(protocol))
    own = {
        key: tasks.for_head(x.head, learned(key[0], 24))
        for key, x in heads.items()
        if x.head.learns
    }
    fitting = Fitting(tasks, Offsets(ood={"ood": 240}, outliers=480), heads, own)
    return fitting, Chunk(range(20), episodes.take(range(20)), list(names), Purpose.RESULTS)


def test_the_paper_protocol_stays_on_its_device():
    fitting, chunk = one_chunk("edl", protocol="paper")
    with OtherDevice():
        found = fitting.to(DEVICE)(chunk)["edl"]
    assert found.engines == {"torch": ""}
    close(found.values[:, 0].mean(), fitting(chunk)["edl"].values[:, 0].mean(), 0.01)


def test_the_host_waits_only_for_the_results():
    fitting, chunk = one_chunk("density", "prototype")
    with OtherDevice() as device:
        fitting.to(DEVICE)(replace(chunk, purpose=Purpose.METRICS))
    assert device.waits == 2


@pytest.mark.parametrize(
    "fault",
    [lambda x: x + torch.ones(2), lambda x: x * torch.from_numpy(np.ones(2)), lambda x: x.numpy()],
)
def test_the_stand_in_device_catches_a_stray_tensor(fault):
    with OtherDevice(), pytest.raises(RuntimeError):
        fault(torch.ones(2).to(DEVICE))


@pytest.mark.parametrize("n_way", [5, 10])
@pytest.mark.parametrize(
    "name", ["iedl", "redl", "kl-pn", "rkl-pn", "postnet", "edl(evidence=exp)"]
)
def test_no_built_in_loss_falls_back_to_torch(name, n_way):
    rows = torch.rand(1, n_way, 12)
    head(name).fit(Task(rows, torch.arange(n_way), n_way, rows + 1, solver := Solver("paper")))
    assert solver.used == {"kernel": ""}
