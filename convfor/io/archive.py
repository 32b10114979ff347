"""The file: a zip archive of ``model.json`` and one ``.npy`` member for each array."""

from __future__ import annotations

import json
import os
import uuid
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from .._version import __version__
from ..numerics import Array
from .codec import decode, encode

# Raise this when what is stored changes, and migrate older manifests in `load`.
FORMAT_VERSION = 1
_MANIFEST = "model.json"
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    ArithmeticError,
    AttributeError,
    EOFError,
    LookupError,
    MemoryError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
)


def save(model: BaseEstimator, path: str | os.PathLike[str]) -> None:
    """Write a model beside ``path``, and move it there only once it is whole."""
    arrays: list[Array] = []
    manifest = {
        "format": "convfor",
        "version": FORMAT_VERSION,
        "written_by": __version__,
        "model": encode(model, arrays, "model"),
    }
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {path}: create the folder {target.parent} first.")
    scratch = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with scratch.open("xb") as file:
            with zipfile.ZipFile(file, "w") as archive:
                archive.writestr(zipfile.ZipInfo(_MANIFEST), json.dumps(manifest))
                for k, array in enumerate(arrays):
                    with archive.open(f"{k}.npy", "w", force_zip64=True) as member:
                        np.lib.format.write_array(member, array, allow_pickle=False)
            file.flush()
            os.fsync(file.fileno())
        os.replace(scratch, target)
    finally:
        scratch.unlink(missing_ok=True)


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that ``model.save`` wrote. No code in the file is run.

    Parameters
    ----------
    path : str or path-like

    Returns
    -------
    FunctionalRegressor or FunctionalRegressorCV

    Raises
    ------
    ValueError
        If the file is damaged, is not a convfor model, or comes from a newer release.
    """
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                manifest = json.loads(archive.read(_MANIFEST))
                if manifest["format"] != "convfor":
                    raise ValueError(f"its format is {manifest['format']!r}")
                if manifest["version"] <= FORMAT_VERSION:
                    model = decode(manifest["model"], lambda k: _read_array(archive, k))
                    if not isinstance(model, BaseEstimator):
                        raise ValueError("it holds no estimator")
                    return model
        except _DAMAGE as error:
            raise ValueError(
                f"{path} is not a convfor model, or is truncated or damaged ({error}). "
                "Pass a whole file that model.save() wrote."
            ) from error
    raise ValueError(
        f"{path} has format version {manifest['version']}, which is newer than version "
        f"{FORMAT_VERSION} that convfor {__version__} reads. Upgrade convfor."
    )


def _read_array(archive: zipfile.ZipFile, k: int) -> Array:
    with archive.open(f"{k}.npy") as member:
        return np.lib.format.read_array(member, allow_pickle=False)
