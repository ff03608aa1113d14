"""Each interval of a mean of means, against a formula where there is one, and by simulation."""

import numpy as np
import pytest
from scipy import stats

from fewshot_uq.report.fewshot.combining import Term, combined

TRIALS = 600  # so that a true 95% lies within 2.2 points, 99 times in 100


def coverage(draw, interval="episodes"):
    rng = np.random.default_rng(0)
    found = [combined(draw(rng), interval) for _ in range(TRIALS)]
    return np.mean([abs(x.mean) <= x.ci95 for x in found])


def test_runs_on_their_own_episodes_have_students_interval():
    runs = np.random.default_rng(0).normal(size=(3, 50)) + np.array([[0], [1], [3]])
    found = combined([Term(1, list(runs), shares_episodes=False)], "episodes")
    test = stats.ttest_1samp(runs.mean(1), 0)
    assert found.mean + found.ci95 == pytest.approx(test.confidence_interval().high)
    assert found.p_value == pytest.approx(test.pvalue)


def test_equal_runs_keep_the_interval_of_their_episodes():
    values = np.random.default_rng(0).normal(size=50)
    assert combined([Term(1, [values] * 3)], "episodes").ci95 == pytest.approx(
        1.96 * stats.sem(values)
    )


def test_runs_of_one_episode_each_have_a_spread_and_one_run_has_none():
    runs = [np.array([x]) for x in (1.0, 2, 4)]
    expected = stats.t.ppf(0.975, 2) * stats.sem([1, 2, 4])
    assert combined([Term(1, runs)], "episodes").ci95 == pytest.approx(expected)
    assert np.isnan(combined([Term(0.5, runs[:1]), Term(0.5, runs[1:2])], "episodes").ci95)


@pytest.mark.parametrize(
    ("n_runs", "run_sd", "shared_sd", "most"),
    [(3, 1, 1, 0.975), (2, 1, 0, 0.975), (3, 0.15, 1, 1), (5, 0.1, 2, 0.99), (10, 0.3, 2, 0.98)],
)
def test_the_interval_over_runs_covers_new_runs_and_episodes(n_runs, run_sd, shared_sd, most):
    def draw(rng):
        runs = run_sd * rng.normal(size=(n_runs, 1)) + rng.normal(size=(n_runs, 100))
        return [Term(1, list(runs + shared_sd * rng.normal(size=100)))]

    assert 0.928 <= coverage(draw) <= most


@pytest.mark.parametrize("n_other", [1, 2, 3])
def test_the_interval_of_a_difference_over_runs_covers(n_other):
    def draw(rng):
        episodes = 3 * rng.normal(size=100)
        ours = 0.3 * rng.normal(size=(3, 1)) + rng.normal(size=(3, 100))
        theirs = rng.normal(size=(n_other, 100)) + 0.5 * rng.normal(size=100)
        if n_other > 1:
            theirs += 0.3 * rng.normal(size=(n_other, 1))
        return [Term(1, list(ours + episodes)), Term(-1, list(theirs + episodes))]

    assert 0.928 <= coverage(draw) < 1


@pytest.mark.parametrize(
    ("counts", "shared_sd", "interval"),
    [
        ((200, 200, 200), 3, "episodes"),  # OOD sets or shifts, on the same queries
        ((100, 400, 200), 0, "episodes"),  # data sets
        ((30, 12, 20), 3, "disjoint"),  # OOD sets that run out
        ((200, 200, 200), 3, "groups"),
    ],
)
def test_the_interval_of_an_average_covers(counts, shared_sd, interval):
    def draw(rng):
        size = 10 if interval == "groups" else 1
        shared = shared_sd * rng.normal(size=400 // size).repeat(size)
        members = [shared[:n] + rng.normal(size=n) + level for level, n in enumerate(counts, -1)]
        members[0][rng.random(counts[0]) < 0.1] = np.nan
        return [Term(1 / 3, [values]) for values in members]

    assert 0.928 <= coverage(draw, interval) <= 0.975
