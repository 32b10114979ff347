"""Run code under version 0.1, which is taken from the git history, to compare with today's."""

import os
import pickle
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

COMMIT = "2621cfd"
_PROGRAM = """
import pickle, sys
from convfor import *
code, names = pickle.load(sys.stdin.buffer)
pickle.dump(eval(code, globals() | names), sys.stdout.buffer)
"""


@cache
def _folder():
    folder = tempfile.TemporaryDirectory()
    archive = subprocess.check_output(
        ["git", "archive", COMMIT, "convfor"], cwd=Path(__file__).parents[1]
    )
    subprocess.run(["tar", "-x", "-C", folder.name], input=archive, check=True)
    return folder


def released(code, **arrays):
    """The value of an expression in convfor's public names and the given arrays."""
    output = subprocess.check_output(
        [sys.executable, "-c", _PROGRAM],
        input=pickle.dumps((code, arrays)),
        cwd=_folder().name,
        env=os.environ | {"PYTHONPATH": _folder().name},
    )
    return pickle.loads(output)
