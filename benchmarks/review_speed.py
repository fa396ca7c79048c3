"""CPU time of the review's steps on generated runs, from typical to very large.

python benchmarks/review_speed.py
"""

import sys
import tempfile
import time
from pathlib import Path

from actsure.core.segmentation import Track
from actsure.report.predictions import Predictions
from actsure.review import views
from actsure.review.outputs import update_report, update_tables
from actsure.review.span_view import build_span_view
from actsure.review.state import Review

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support import reviews, synthetic_predictions

# Recordings, bouts of 6 s in each, and labels, all at 30 time steps per second.
SCENARIOS = [(10, 100, 5), (1000, 10, 5), (1, 6000, 5), (60, 100, 48)]
DECISION_COUNT = 20


def measure_cpu_time(function, *arguments):
    start_time = time.process_time()
    result = function(*arguments)
    return time.process_time() - start_time, result


def decide_and_show(review):
    for _ in range(DECISION_COUNT):
        span = review.rank_spans(1)[0]
        build_span_view(review, span)
        reviews.submit_decision(review, "0", span.start, span.end, span.recording)
        views.build_state_view(review)


def main():
    print("Recordings  Hours  Labels    Open  Decision  Tables  Report  (CPU seconds)")
    for recording_count, bout_count, label_count in SCENARIOS:
        track = Track("actions", tuple(map(str, range(label_count))))
        items = synthetic_predictions.make_study(
            recording_count, tracks=[track], bouts=bout_count, rate=30
        )[0]
        with tempfile.TemporaryDirectory() as directory:
            Predictions(items).save(directory)
            open_seconds, review = measure_cpu_time(Review, Path(directory))
            decision_seconds = measure_cpu_time(decide_and_show, review)[0] / DECISION_COUNT
            table_seconds, report_seconds = (
                measure_cpu_time(function, review)[0] for function in (update_tables, update_report)
            )
        hours = sum(item.grid.duration for item in items) / 3600
        cells = (
            f"{seconds:8.3f}"
            for seconds in (open_seconds, decision_seconds, table_seconds, report_seconds)
        )
        print(f"{recording_count:10} {hours:6.1f} {label_count:6}", *cells)


if __name__ == "__main__":
    main()
