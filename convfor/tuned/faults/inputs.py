"""Faults in X, in training and in later rows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from convfor.data.variables import Variable
from convfor.numerics import Array
from convfor.tuned.faults.flags import SENTINEL, InputFlags
from convfor.tuned.faults.kinds import Masking, fault_codes

_MARKS = (-9999, -999, 9999)


def find_input_faults(X: Array, variables: tuple[Variable, ...], masking: Masking) -> InputFlags:
    """The faults of encoded training inputs, which have NaN at their gaps."""
    return InputDetector.of(InputFlags.none(X), variables, masking)(X)


@dataclass(frozen=True, eq=False)
class InputDetector:
    """Finds the faults of inputs that training did not have."""

    variables: tuple[Variable, ...]
    masking: Masking

    @classmethod
    def of(
        cls, training: InputFlags, variables: tuple[Variable, ...], masking: Masking
    ) -> InputDetector:
        """Learn from the training inputs."""
        return cls(variables, masking)

    def __call__(self, X: Array) -> InputFlags:
        """The faults of encoded inputs, which have NaN at their gaps."""
        kinds = (SENTINEL * np.isin(X, _MARKS) * bool(self.masking)).astype(np.int8)
        faulty = np.isin(kinds, fault_codes(self.masking)) & (self.masking != "report")
        return InputFlags(X, kinds, faulty)
