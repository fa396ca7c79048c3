"""``evaluate`` on ground truth whose spans were selected for labelling."""

import json

import numpy as np
import pandas as pd
import pytest
from support import reviews

import actsure
from actsure.review.definitions import DefinitionEdit
from actsure.review.state import Review
from actsure.storage.corrections import Selection

# The prediction is right in 3 of the 4 random seconds, and in 1 of the other 4.
PREDICTED = pd.DataFrame(
    {"recording": "r0", "label": ["cut", "mix"], "start": [0, 3], "end": [3, 10]}
)
SPANS = [(0, 4, "random", 0.4), (5, 9, "model", None)]


def write_inputs(directory, spans):
    PREDICTED.to_csv(directory / "predicted.csv", index=False)
    PREDICTED.assign(start=[0, 8], end=[8, 10]).to_csv(directory / "labels.csv", index=False)
    columns = ["start", "end", "selection_method", "inclusion_probability"]
    table = pd.DataFrame(spans, columns=columns).assign(recording="r0")
    table.to_csv(directory / "spans.csv", index=False)
    return [directory / f"{name}.csv" for name in ("predicted", "labels", "spans")]


@pytest.mark.parametrize(
    ("spans", "expected_metrics", "expected_statement"),
    [
        (SPANS, {"accuracy": 75}, "only the 4 s of randomly sampled spans"),
        (SPANS[1:], {}, "not a fair sample"),
    ],
)
def test_labelled_spans_are_scored_only_if_random(
    tmp_path, run_cli, spans, expected_metrics, expected_statement
):
    predicted, labels, spans_path = write_inputs(tmp_path, spans)
    options = "--labels", labels, "--labelled-spans", spans_path, "-o", tmp_path / "output"
    output = run_cli("evaluate", predicted, *options)
    assert expected_statement in output.out + output.err
    stored = json.loads((tmp_path / "output/metrics.json").read_text())
    actual = {key: stored[key] for key in ("accuracy", "f1@50", "edit") if key in stored}
    assert actual == pytest.approx(expected_metrics)
    assert expected_statement in stored["rules"]["statement"]


def test_exhaustive_spans_have_all_metrics(tmp_path):
    predicted, labels, spans = write_inputs(tmp_path, [(0, 5, "exhaustive", 1), SPANS[1]])
    result = actsure.evaluate(predicted, labels, labelled_spans=spans)
    assert (result["accuracy"], result["edit"]) == pytest.approx((60, 50))


def test_point_events_outside_random_spans_are_not_scored(tmp_path):
    predicted, labels, spans = write_inputs(tmp_path, SPANS)
    for path, times in ((predicted, [1, 8]), (labels, [1, 6])):
        points = pd.DataFrame({"recording": "r0", "label": "peck", "start": times, "end": times})
        pd.concat([pd.read_csv(path), points]).to_csv(path, index=False)
    assert actsure.evaluate(predicted, labels, labelled_spans=spans)["event_f1"] == 100


def test_dataset_keeps_selection_methods(tmp_path):
    predicted, labels, spans = write_inputs(tmp_path, SPANS)
    data = {"r0": np.random.default_rng(0).normal(size=(100, 2))}
    dataset = actsure.load_dataset(data, labels, fps=10, labelled_spans=spans)
    assert actsure.evaluate(predicted, dataset).metrics == pytest.approx({"accuracy": 75})


def test_label_directory_is_scored_on_random_spans(tmp_path):
    labelling = reviews.create_labelling(tmp_path)
    labelling.edit_definition(
        DefinitionEdit(str(labelling.version), "add_label", "actions", name="cut")
    )
    reviews.submit_decision(labelling, "cut", 5, 9, selection=Selection(*SPANS[1]))
    assert actsure.evaluate(PREDICTED, labelling.directory).metrics == {}
    reviews.submit_decision(labelling, "cut", 0, 4, selection=Selection(*SPANS[0]))
    result = actsure.evaluate(PREDICTED, labelling.directory)
    assert result.metrics == pytest.approx({"accuracy": 75})


def test_review_directory_is_scored_whole_with_its_bias_stated(tmp_path):
    directory = reviews.write_output_directory(tmp_path)
    reviews.submit_decision(Review(directory), "cut", 0, 4)
    result = actsure.evaluate(PREDICTED, directory)
    assert result["accuracy"] == pytest.approx(75) and "f1@50" in result.metrics
    assert "mostly uncertain time" in result["rules"]["statement"]
