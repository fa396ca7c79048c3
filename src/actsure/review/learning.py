"""The thread that prepares and retrains the learner, so that no request waits for either."""

import threading
from collections.abc import Callable
from typing import Literal

from actsure.active.interface import Learner
from actsure.errors import logger

type LearnerStatus = Literal["preparing", "training", "ready", "failed"]


class BackgroundLearner:
    """Creates a learner, and then calls ``fit_learner`` whenever `request_fit` was called.

    Attributes
    ----------
    learner
        ``None`` until it has been created, which may take minutes for videos.
    model_version
        The number of completed fits.
    """

    def __init__(
        self, create_learner: Callable[[], Learner], fit_learner: Callable[[Learner], None]
    ) -> None:
        self._create_learner, self._fit_learner = create_learner, fit_learner
        self._fit_requested, self._prepared = threading.Event(), threading.Event()
        self._is_stopped = False
        self.learner: Learner | None = None
        self.status: LearnerStatus = "preparing"
        self.error_message = ""
        self.model_version = 0

    def start(self) -> None:
        threading.Thread(target=self._run_loop, daemon=True).start()

    def stop(self) -> None:
        self._is_stopped = True
        self._fit_requested.set()

    def request_fit(self) -> None:
        self._fit_requested.set()

    def wait_for_learner(self, timeout_seconds: float) -> Learner | None:
        """Return the learner once its first fit has ended. Only the first call waits."""
        self._prepared.wait(timeout_seconds)
        self._prepared.set()
        return self.learner

    def _run_loop(self) -> None:
        while not self._is_stopped:
            self._fit_requested.clear()
            # Labelling must continue without suggestions, whatever the learner raises.
            try:
                self.learner = self.learner or self._create_learner()
                self.status = "training"
                self._fit_learner(self.learner)
                self.model_version += 1
                self.status, self.error_message = "ready", ""
            except Exception as error:
                self.status = "failed"
                self.error_message = (
                    f"Labels are saved, but there are no suggestions ({type(error).__name__}: "
                    f"{error})."
                )
                logger.warning(self.error_message)
            self._prepared.set()
            self._fit_requested.wait()
