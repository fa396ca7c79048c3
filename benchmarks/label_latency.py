"""CPU time until a decision in `actsure label` reaches the suggestions.

python benchmarks/label_latency.py DATA... --fps 30

The labels are arbitrary, which gives the trees no less work than true ones.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

from actsure.api.labelling import open_labelling
from actsure.core.options import ReadOptions
from actsure.review.navigation import NextSpanRequest, select_next_span
from actsure.review.span_ranking import ReviewSpan
from actsure.review.span_view import build_span_view
from actsure.review.views import build_state_view
from actsure.review.workspace import Viewer
from actsure.storage.corrections import CheckedSpan

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support import reviews

SPAN_COUNTS = (1, 100)
LABEL_COUNT = 5


def show_next_span(labelling):
    span = select_next_span(labelling, Viewer(), NextSpanRequest())
    build_span_view(labelling, ReviewSpan(span.recording, span.track, span.start, span.end))
    return span


def accept_span(labelling, span, index):
    midpoint = (span.start + span.end) / 2
    spans = (
        CheckedSpan(str(index % LABEL_COUNT), span.start, midpoint),
        CheckedSpan(str((index + 1) % LABEL_COUNT), midpoint, span.end),
    )
    fields = {"spans": spans, "selection": span.selection}
    reviews.submit_decision(labelling, "0", span.start, span.end, span.recording, **fields)


def wait_for_fit(trainer, model_version):
    """Return the longest CPU time for which this thread did not get the interpreter lock."""
    max_seconds = 0.0
    while trainer.model_version <= model_version or trainer.status != "ready":
        assert trainer.status != "failed", trainer.error_message
        start_time = time.process_time()
        time.sleep(0.02)
        max_seconds = max(max_seconds, time.process_time() - start_time)
    return max_seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--fps", type=float)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        labelling = open_labelling(arguments.data, Path(directory), ReadOptions(fps=arguments.fps))
        minutes = sum(entry.grid.duration for entry in labelling.recordings.values()) / 60
        print(f"{minutes:.0f} minutes. The page opens after {time.process_time():.1f} CPU s.")
        trainer, request_fit = labelling.trainer, labelling.trainer.request_fit
        trainer.request_fit = lambda: None
        trainer.start()
        blocked_seconds = wait_for_fit(trainer, 0)
        print(f"Learner ready after {time.process_time():.1f}, blocking {blocked_seconds:.2f}.")
        print("Spans  Key press  Until suggested  Longest blocking  (CPU seconds)", flush=True)
        for count in range(1, max(SPAN_COUNTS) + 1):
            if count not in SPAN_COUNTS:
                accept_span(
                    labelling, select_next_span(labelling, Viewer(), NextSpanRequest()), count
                )
                if count + 1 in SPAN_COUNTS:
                    model_version = trainer.model_version
                    request_fit()
                    wait_for_fit(trainer, model_version)
                continue
            span, start_time = show_next_span(labelling), time.process_time()
            accept_span(labelling, span, count)
            build_state_view(labelling)
            span, model_version = show_next_span(labelling), trainer.model_version
            key_seconds = time.process_time() - start_time
            request_fit()
            blocked_seconds = wait_for_fit(trainer, model_version)
            assert labelling.get_suggestion(span.recording, span.start, span.end, None)[1]
            seconds = time.process_time() - start_time
            print(
                f"{count:5} {key_seconds:10.3f} {seconds:16.2f} {blocked_seconds:17.2f}", flush=True
            )


if __name__ == "__main__":
    main()
