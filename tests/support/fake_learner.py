"""A learner whose answers are known in advance, for tests of the page."""

import threading

from actsure.active.interface import LabelPerformance, Performance, SuggestedSpan
from actsure.core.segmentation import Segment

SPAN_SECONDS = 5


class FakeLearner:
    """Offers consecutive spans, and predicts each track's last label that has labelled time."""

    def __init__(self, recordings):
        self.recordings = recordings
        self.can_fit = threading.Event()
        self.can_fit.set()
        self.predicted_labels, self.spans, self.performance = {}, [], Performance()

    def fit(self, tracks, labels, spans):
        self.can_fit.wait()
        class_indices = [
            max((int(runs[index].class_indices.max()) for runs in labels.values()), default=-1)
            for index in range(len(tracks))
        ]
        self.predicted_labels = {
            track.name: track.labels[index]
            for track, index in zip(tracks, class_indices, strict=True)
            if index >= 0
        }
        metrics = [LabelPerformance(*key, 0.75, 5, True) for key in self.predicted_labels.items()]
        curve = ((5, 0.4), (10, 0.7), (20, 0.75)) if spans else ()
        self.spans = spans
        self.performance = Performance(tuple(metrics), True if spans else None, curve)

    def _list_spans(self):
        return [
            SuggestedSpan(recording.name, start, start + SPAN_SECONDS, "random", 0.25)
            for recording in self.recordings
            for start in range(0, int(recording.grid.end), SPAN_SECONDS)
        ]

    def select_next_span(self, excluded):
        for span in self._list_spans():
            if not any(
                other.recording == span.recording
                and other.start < span.end
                and other.end > span.start
                for other in excluded
            ):
                return span
        return None

    def predict_span(self, recording, start, end):
        labels = self.predicted_labels
        return {name: [Segment(label, start, end, name)] for name, label in labels.items()}

    def find_similar_spans(self, recording, start, end, count):
        return self._list_spans()[::-1][:count]
