"""Sweeps, and options that differ by setting."""

import pytest

import fewshot_uq
from fewshot_uq import Head, Prediction


def means(results):
    frame = results.to_dataframe(metrics="nll")
    return dict(zip(zip(frame["head"], frame.n_shot, strict=True), frame["mean"], strict=True))


@pytest.mark.parametrize(
    "heads",
    [
        "prototype(scale=3 | 30)",
        "{head: prototype, scale: 3|30}",
        "{head: prototype, scale: [3, 30]}",
    ],
)
def test_a_sweep_is_its_members(features, tmp_path, heads):
    (tmp_path / "c.yaml").write_text(f"heads:\n  - {heads}")
    swept = fewshot_uq.run(tmp_path / "c.yaml", **features, out=tmp_path / "out")
    spelt_out = fewshot_uq.run(**features, heads="prototype(scale=3),prototype(scale=30)")
    assert means(swept) == means(spelt_out)
    assert fewshot_uq.run(tmp_path / "out" / "config.yaml").table() == swept.table()


def test_two_swept_options_and_a_name(features):
    head = {"head": "protonet", "name": "ours", "scale": [1, 2], "squared": "true|false"}
    found = means(fewshot_uq.run(**features, heads=head))
    assert len(set(found.values())) == 4
    assert ("ours(scale=2, squared=false)", 2) in found


def test_an_option_that_takes_a_list_or_any_text_is_not_swept(features):
    class Picky(Head):
        confidence_score = ood_score = "max_prob"
        columns: tuple[int, ...]
        pattern: str = ""

        def fit(self, task):
            return lambda x: Prediction.from_probabilities(x[..., self.columns].softmax(-1))

    assert (
        len(
            means(
                fewshot_uq.run(
                    **features, heads={"head": Picky, "columns": [0, 2, 4], "pattern": "a|b"}
                )
            )
        )
        == 1
    )


def test_the_most_exact_setting_wins(features, tmp_path):
    (tmp_path / "c.yaml").write_text("""
heads:
  - head: prototype
    scale: 1
    per_setting: {3w: {scale: 2}, 2s: {scale: 3}, 3w4s: {scale: 4}, 9w1s: {scale: 5}}
""")
    settings = features | {"shots": [1, 2, 4]}
    results = fewshot_uq.run(tmp_path / "c.yaml", **settings, out=tmp_path / "out")
    swept = means(fewshot_uq.run(**settings, heads="prototype(scale=2|3|4)"))
    assert means(results) == {
        ("prototype", shots): swept[f"prototype(scale={scale})", shots]
        for shots, scale in {1: 2, 2: 3, 4: 4}.items()
    }
    assert "scale of Prototype: 2.0 at 3w1s, 3.0 at 3w2s, 4.0 at 3w4s" in results.table("latex")
    with pytest.raises(fewshot_uq.InputError, match="per_setting"):
        fewshot_uq.run(**settings, heads="prototype", out=tmp_path / "out")
