"""The classes' names as the prior of any head that gives a Dirichlet."""

from dataclasses import replace
from typing import Any

from pydantic import NonNegativeFloat, SerializerFunctionWrapHandler, model_serializer
from torch import Tensor

from fewshot_uq.methods.base import Head, Needs, Prediction, Predictor, Task, unit_length, widened
from fewshot_uq.methods.zero_shot import text_logits

_LEAST_PRIOR = 1e-20  # so that every measure of the Dirichlet stays finite in float32


class TextPrior(Head):
    """Each class's alpha is multiplied by N times its prior probability.

    The prior is the zero-shot probabilities to the power `text_prior`. So the mean follows Bayes'
    rule, and the total grows where the text and the support set agree.
    """

    text_prior: NonNegativeFloat = 0.0

    @model_serializer(mode="wrap")
    def _without_unused_prior(self, serialised: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Options are stored, and compared when a run is resumed."""
        return {key: x for key, x in serialised(self).items() if x or key != "text_prior"}

    @property
    def needs(self) -> Needs:
        return super().needs._replace(text=self.needs_text or self.text_prior > 0)

    @property
    def keeps_features(self) -> bool:
        return self.text_prior > 0

    def fit_transformed(self, task: Task) -> Predictor:
        if not self.text_prior:
            return super().fit_transformed(task)
        assert task.text is not None
        width = task.text.shape[2]
        # A head's own embedding is followed by the features as they were.
        own = slice(None) if type(self).embed is Head.embed else slice(-width)
        predict = super().fit_transformed(
            replace(task, support=task.support[..., own].contiguous())
        )

        def with_prior(query: Tensor) -> Prediction:
            found = predict(query[..., own].contiguous())
            assert found.alpha is not None
            logits = widened(text_logits(task, unit_length(query[..., -width:])))
            prior = (self.text_prior * logits).softmax(2).clamp_min(_LEAST_PRIOR)
            return Prediction.from_alpha(found.alpha * task.n_way * prior, found.converged)

        return with_prior
