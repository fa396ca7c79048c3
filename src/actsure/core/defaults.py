"""Default values of options. They are apart from the configs so that ``--help`` needs no NumPy."""

from typing import Final

DEFAULT_RECIPE: Final = "default"
DEFAULT_SEED: Final = 0
DEFAULT_LEVEL: Final = 0.9
DEFAULT_FOLD_COUNT: Final = 5
DEFAULT_METRIC_CONVENTION: Final = "mstcn"
DEFAULT_EVENT_TOLERANCE: Final = 0.2
DEFAULT_AUDIT_SPAN_SECONDS: Final = 2.0
DEFAULT_WORKER_TIMEOUT_SECONDS: Final = 300

# Segmenters
DEFAULT_BACKBONE: Final = "mstcn2"
DEFAULT_WIDTH: Final = 64
DEFAULT_ATTENTION: Final = "shared"
DEFAULT_CHANNEL_MASKING: Final = 0.3

# Segmenters, except with --recipe paper
DEFAULT_MEMBER_COUNT: Final = 4
DEFAULT_STAGE_COUNT: Final = 2
DEFAULT_SAMPLE_COUNT: Final = 4

# Scorers
DEFAULT_METHOD: Final = "dae"
DEFAULT_DAE_LOSS: Final = "gaussian"
