from dataclasses import replace

import numpy as np
import pytest
from support.synthetic_predictions import make_study

from actsure.core.score import Attribution, Score
from actsure.metrics.held_out import evaluate_folds
from actsure.metrics.scores import ScoreEvaluation, compute_score_metrics
from actsure.report.predictions import CrossValidation, Predictions


@pytest.fixture(scope="session")
def crossval():
    """A factory of two-fold cross-validations. With ``has_scores``, recording n scores 50 + n."""

    def make_result(recording_count=2, names=None, has_scores=False, **options):
        predictions, truth = make_study(recording_count, names, **options)
        predictions[-1] = replace(predictions[-1], unfamiliar="It is darker.")
        evaluation = evaluate_folds(
            {str(index): predictions[index::2] for index in range(min(recording_count, 2))},
            truth,
            "mstcn",
        )
        result = CrossValidation(
            evaluation, Predictions(predictions, method="a small network"), truth
        )
        if not has_scores:
            return result
        first, second = truth.tracks[0].labels[1:3]
        scores = [
            Score(
                item.recording,
                *(50.0 + index + offset for offset in (0, -4.5, 4.5)),
                baseline=45,
                shares=(Attribution(first, 1, 7 + index), Attribution(second, 1, -2)),
                distribution=tuple(np.linspace(45 + index, 55 + index, 99)),
            )
            for index, item in enumerate(predictions)
        ]
        true_scores = [
            Score(score.recording, score.score + index % 6) for index, score in enumerate(scores)
        ]
        score_evaluation = ScoreEvaluation(
            compute_score_metrics(scores, true_scores), scores, true_scores, {"statement": ""}, 0.9
        )
        predictions = replace(result.predictions, scores=scores)
        return replace(result, predictions=predictions, score_evaluation=score_evaluation)

    return make_result
