"""``inspect`` and ``load_dataset`` report every option that cannot apply."""

import json
from pathlib import Path

import pytest
from support.synthetic_datasets import write_file
from support.synthetic_scores import make_clips, write_clips

import actsure

MODEL_PATH = Path(__file__).parents[1] / "stored/format2/model"


@pytest.fixture(autouse=True)
def write_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    features, _, table = make_clips(12)
    write_clips(tmp_path / "clips", features)
    table.to_csv("scores.csv", index=False)
    rows = "".join(f"{name},run,0,1\n" for name in features)
    write_file(tmp_path / "labels.csv", "recording,label,start,end\n" + rows)


@pytest.mark.parametrize(
    ("arguments", "unused_options"),
    [
        (
            ["clips", "--labels", "labels.csv", "--gaps", "background"],
            {"--score-column": "zz", "--task": "dive"},
        ),
        (["clips", "--scores", "scores.csv"], {"--gaps": "background", "--trim": "end"}),
        (["clips"], {"--groups": "scores.csv", "--track": "a", "--label-column": "x"}),
        (["labels.csv"], {"--score-column": "zz", "--background": "run", "--channel-axis": "0"}),
        (["scores.csv"], {"--fps": "10"}),
        ([MODEL_PATH], {"--labels": "labels.csv", "--fps": "10"}),
    ],
)
def test_inspect_reports_each_unused_option(run_cli, arguments, unused_options):
    run_cli("inspect", *arguments)
    options = [text for pair in unused_options.items() for text in pair]
    problems = json.loads(run_cli("inspect", *arguments, *options, "--json", status=2).out)[
        "problems"
    ]
    assert sorted(problem.split()[0] for problem in problems) == sorted(unused_options)


def test_load_dataset_rejects_a_score_option_without_scores():
    with pytest.raises(actsure.InputError, match="--score-column has no effect without --scores"):
        actsure.load_dataset("clips", "labels.csv", score_column="zz")
