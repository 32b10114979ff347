"""The file: a zip archive of ``model.json`` and one ``.npy`` member for each array."""

from __future__ import annotations

import json
import os
import shutil
import uuid
import zipfile
import zlib
from functools import cache, partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from sklearn.base import BaseEstimator

from convfor.io.codec import encode
from convfor.io.migrations import decode_version
from convfor.io.schema import FORMAT_VERSION, SCHEMA
from convfor.io.version import __version__
from convfor.numerics import Array

_MANIFEST = "model.json"
# What reading a damaged or foreign file can raise.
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
    manifest = json.dumps(
        {
            "format": "convfor",
            "version": FORMAT_VERSION,
            "written_by": __version__,
            "model": encode(model, "model", {entry.type: entry for entry in SCHEMA}, arrays),
        },
        allow_nan=False,
    )
    try:  # a file that cannot be read back would lose the model
        decode_version(json.loads(manifest)["model"], FORMAT_VERSION, arrays.__getitem__)
    except _DAMAGE as error:
        raise TypeError(
            f"Cannot save this model, because it could not be read back ({error}). "
            "Pass plain numbers, strings and arrays as its parameters, or pickle it."
        ) from error
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {path}: create the folder {target.parent} first.")
    scratch = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        scratch.touch(0o600 if target.exists() else 0o666, exist_ok=False)
        with scratch.open("wb") as file:
            _write(file, manifest, arrays)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, scratch)
        os.replace(scratch, target)
    finally:
        scratch.unlink(missing_ok=True)


def _write(file: IO[bytes], manifest: str, arrays: list[Array]) -> None:
    try:
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr(zipfile.ZipInfo(_MANIFEST), manifest)
            for k, array in enumerate(arrays):
                with archive.open(f"{k}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, array, allow_pickle=False)
    except Exception as error:
        # Interrupted with a member open, an archive raises an error of its own as it closes.
        # The user must get the KeyboardInterrupt behind it.
        cause = error.__context__
        while isinstance(cause, Exception):
            cause = cause.__context__
        if isinstance(cause, KeyboardInterrupt):
            raise cause from None
        raise


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that ``model.save`` wrote. No code in the file is run.

    Parameters
    ----------
    path : str or path-like

    Returns
    -------
    estimator
        Of the class that was saved, fitted.

    Raises
    ------
    ValueError
        If the file is damaged, is not a convfor model, or comes from a newer release.

    Examples
    --------
    >>> import tempfile
    >>> from convfor import FunctionalRegressor, load
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     FunctionalRegressor().fit([[0]], [[1, 2]]).save(f"{folder}/model.convfor")
    ...     load(f"{folder}/model.convfor").predict([[0]])
    array([[1., 2.]])
    """
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                # zipfile compares a checksum once a member is read to its end. An array with a
                # damaged header may be read only in part, so all members are tested first.
                damaged = archive.testzip()
                if damaged:
                    raise ValueError(f"{damaged} fails its checksum")
                manifest = json.loads(archive.read(_MANIFEST))
                if manifest["format"] != "convfor":
                    raise ValueError(f"its format is {manifest['format']!r}")
                if manifest["version"] <= FORMAT_VERSION:
                    # The cache keeps an array that was shared in the saved model shared.
                    array = cache(partial(_read_array, archive))
                    model = decode_version(manifest["model"], manifest["version"], array)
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
