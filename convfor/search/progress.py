"""A progress bar on standard error."""

from __future__ import annotations

import sys

_WIDTH = 30
_USUAL_CANDIDATES = 25


class Progress:
    """A bar over a number of stages. A search has no fixed length, so a stage fills ever slower."""

    def __init__(self, stages: int, visible: bool) -> None:
        self.stages, self.visible = stages, visible
        self.stage, self.label, self.in_stage, self.total = -1, "", 0, 0

    def begin(self, label: str) -> None:
        """Start the next stage, or finish after the last."""
        self.stage, self.label, self.in_stage = self.stage + 1, label, 0
        self.advance(0)

    def advance(self, candidates: int) -> None:
        """Count finished candidates."""
        self.in_stage += candidates
        self.total += candidates
        if self.visible:
            share = (self.stage + 1 - 0.5 ** (self.in_stage / _USUAL_CANDIDATES)) / self.stages
            bar = ("#" * int(share * _WIDTH)).ljust(_WIDTH, ".")
            line = f"\r[{bar}] {share:4.0%}  {self.total} candidates  {self.label:<20}"
            print(line, end="\n" if self.stage == self.stages else "", file=sys.stderr, flush=True)
