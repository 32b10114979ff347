"""A count of finished fits, on standard error."""

from __future__ import annotations

import sys

from tqdm.auto import tqdm

_LOG_INTERVAL = 30.0  # seconds between updates where the output is not a terminal


class Progress:
    """The stage of the work, and the fits so far. Their total is known only at the end."""

    def __init__(self, visible: bool) -> None:
        self.bar = None  # even a hidden bar would start a thread
        if visible:
            live = sys.stderr.isatty() or "ipykernel" in sys.modules
            self.bar = tqdm(unit=" fits", mininterval=0.1 if live else _LOG_INTERVAL, miniters=1)

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, error: type | None, *_: object) -> None:
        if self.bar is not None:
            if error is None:
                self.begin("done")
                self.bar.total = self.bar.n
            self.bar.close()

    def begin(self, stage: str) -> None:
        """Name the stage that starts now."""
        if self.bar is not None:
            self.bar.set_description(stage, refresh=self.bar.mininterval < _LOG_INTERVAL)

    def advance(self, fits: int = 1) -> None:
        """Count finished fits."""
        if self.bar is not None:
            self.bar.update(fits)
