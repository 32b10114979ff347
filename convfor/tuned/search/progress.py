"""A count of finished fits, on standard error."""

from __future__ import annotations

import sys
from contextlib import AbstractContextManager

from tqdm.auto import tqdm

_LOG_INTERVAL = 30.0  # seconds between updates where the output is not a terminal


class ProgressBar(AbstractContextManager):
    """The stage of the work, and the fits so far. Their total is known only at the end."""

    def __init__(self, visible: bool) -> None:
        self.live = sys.stderr.isatty() or "ipykernel" in sys.modules
        interval = 0.1 if self.live else _LOG_INTERVAL
        # Even a hidden bar would start a thread.
        self.bar = tqdm(unit=" fits", mininterval=interval, miniters=1) if visible else None

    def __exit__(self, error: type | None, *_: object) -> None:
        if self.bar is not None:
            if error is None:
                self.begin("done")
                self.bar.total = self.bar.n
            self.bar.close()

    def begin(self, stage: str) -> None:
        """Name the stage that starts now."""
        if self.bar is not None:
            self.bar.set_description(stage, refresh=self.live)

    def advance(self, fits: int = 1) -> None:
        """Count finished fits."""
        if self.bar is not None:
            self.bar.update(fits)
