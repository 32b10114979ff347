"""Saved models."""

import contextlib
import gc
import inspect
import json
import pickle
import re
import stat
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn
from kinds import N, answers, forecasts, kinds
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from sklearn import model_selection
from sklearn.exceptions import NotFittedError
from sklearn.gaussian_process.kernels import ExpSineSquared, Matern
from sklearn.model_selection import KFold, RepeatedKFold

from convfor import (
    Ball,
    Between,
    Box,
    FunctionalRegressor,
    FunctionalRegressorCV,
    Huber,
    Increasing,
    Norm,
    Pinball,
    SquaredNorm,
    inf,
    load,
)
from convfor.io.codec import encode
from convfor.io.migrations import decode_version
from convfor.io.schema import FORMAT_VERSION, SCHEMA
from convfor.kernels import Gaussian, Identity

FILES = Path(__file__).parents[1] / "saved"
MODELS = kinds()


@pytest.fixture
def path(tmp_path, data):
    FunctionalRegressor().fit(*data).save(tmp_path / "model")
    return tmp_path / "model"


def rewrite(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(members.pop("model.json"))
    change(manifest, members)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in {"model.json": json.dumps(manifest), **members}.items():
            archive.writestr(name, content)


@pytest.mark.parametrize(
    "model",
    [
        FunctionalRegressor(2 * (Huber(0.3) | Ball(inf, 0.1)), grid=pd.Index(range(7))),
        FunctionalRegressor((Pinball(0.3) | Box(-0.1, 0.2)) + Norm(2), output_kernel="identity"),
        FunctionalRegressor(kernel=2 * Matern(), output_kernel=ExpSineSquared(periodicity=1.2)),
        FunctionalRegressor(kernel="laplacian", n_components=5, output_kernel=np.eye(7) + 1),
        FunctionalRegressor(n_components=5, random_state=np.random.RandomState(0), grid="columns"),
        FunctionalRegressor(
            kernel=Gaussian().on("a") * Gaussian(2).on("b", "c") + 0.5 * Gaussian() + 2,
            output_kernel=Gaussian() + 0.1 * Identity(),
            constraints=[Between(upper=2), Increasing()],
        ),
        FunctionalRegressorCV(),
        FunctionalRegressorCV([SquaredNorm(), Huber(1)], cv=RepeatedKFold(n_splits=2, n_repeats=2)),
    ],
)
def test_a_model_comes_back_whole(model, gappy, tmp_path):
    X, Y = pd.DataFrame(gappy[0], columns=list("abc")), pd.DataFrame(gappy[1])
    model.fit(X, Y).save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert_array_equal(loaded.predict(X), model.predict(X))
    assert vars(loaded).keys() == vars(model).keys() - {"_memory", "_basis"}  # those save time
    assert loaded.loss == model.loss
    for name in vars(model):
        if name.endswith("_") and name != "best_estimator_":
            assert_equal(getattr(loaded, name), getattr(model, name))
    if hasattr(model, "predict_band"):
        assert_array_equal(loaded.predict_band(X, 0.5), model.predict_band(X, 0.5))
    assert [file.name for file in tmp_path.iterdir()] == ["model"]


def test_routing_requests_come_back(data, path):
    with sklearn.config_context(enable_metadata_routing=True):
        FunctionalRegressor().set_fit_request(sample_weight="w").fit(*data).save(path)
    assert load(path).get_metadata_routing().fit.requests["sample_weight"] == "w"


@pytest.mark.parametrize("name", ["regressor", "search"])
def test_format_1_keeps_opening(name):
    """These files and their predictions are never written again."""
    model, expected = (
        load(FILES / f"format1_{name}.convfor"),
        json.loads((FILES / "format1.json").read_text()),
    )
    assert_allclose(model.predict(expected["X"], grid=expected["grid"]), expected[name], rtol=1e-9)
    if name == "search":
        assert_allclose(
            model.predict_band(expected["X"], grid=expected["grid"]), expected["band"], rtol=1e-9
        )
        assert_array_equal(np.flatnonzero(model.outlier_curves_), [3, 6])
    else:
        assert model.loss == SquaredNorm() | 0.2 * Norm(1) | 0.15 * Norm(2)


KINDS = json.loads((FILES / "format1_kinds.json").read_text())


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_format_1_model_predicts_as_it_did(kind, tmp_path):
    """The predictions were made by release 0.1, which wrote the files."""
    expected, model = KINDS[kind], load(FILES / f"format1_{kind}.convfor")
    model.save(tmp_path / "migrated")
    for each in (model, load(tmp_path / "migrated")):
        predicted = each.predict(expected["X"], **expected["options"])
        assert_allclose(predicted, expected["predicted"], rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("name", ["regressor", "search"])
def test_format_2_keeps_opening(name):
    """These files and their predictions are never written again."""
    expected = json.loads((FILES / "format2.json").read_text())
    model, own = load(FILES / f"format2_{name}.convfor"), expected[name]
    X = pd.DataFrame(expected["X"], columns=pd.MultiIndex.from_tuples(expected["columns"]))
    assert_allclose(model.predict(X, grid=expected["grid"]), own["predicted"], rtol=1e-9)
    assert repr(getattr(model, "best_estimator_", model).kernel) == own["kernel"]
    if name == "search":
        assert_allclose(model.predict_band(X), own["band"], rtol=1e-9)
        assert_allclose(model.novelty(X), own["novelty"], rtol=1e-6)
        assert model.outliers()["reason"].tolist() == own["reasons"]
        assert not model.update(X, model.predict(X)).outlier_curves_[-len(X) :].any()
    else:
        assert repr(model.loss) == own["loss"]


ANSWERS = {
    (version, kind): expected
    for version in (2, 3, 4)
    for kind, expected in json.loads((FILES / f"format{version}_kinds.json").read_text()).items()
}


@pytest.mark.parametrize(("version", "kind"), ANSWERS)
def test_every_kind_of_saved_model_answers_as_it_did(version, kind, tmp_path):
    expected = ANSWERS[version, kind]
    model = load(FILES / f"format{version}_{kind}.convfor")
    _, X, Y, _, options = MODELS[kind]
    model.save(tmp_path / "migrated")
    with zipfile.ZipFile(tmp_path / "migrated") as archive:
        json.loads(archive.read("model.json"), parse_constant=pytest.fail)
    for each in (model, load(tmp_path / "migrated")):
        for name, found in answers(each, X, options).items():
            # Gaps in X are drawn, and a lasting change is followed. The next test checks those.
            corrected = kind in ("tuned_gaps_in_x", "tuned_change") and version < 4
            if not (corrected and name in ("predicted", "band")):
                assert_allclose(found, expected[name], rtol=1e-7, err_msg=name)
    if kind in ("tuned_in_order", "tuned_transform"):
        assert len(model.update(X[N:], Y[N:]).outlier_curves_) == len(X)


def test_a_saved_forecaster_answers_as_it_did():
    expected = json.loads((FILES / "format4_forecaster.json").read_text())
    found = forecasts(load(FILES / "format4_forecaster.convfor"))
    for now, then in zip(found, expected, strict=True):
        assert_allclose(now, then, rtol=1e-5)


def test_old_files_draw_gaps_and_follow_a_change_and_are_otherwise_the_same():
    for kind in ("tuned_gaps_in_x", "tuned_change"):
        model, X = load(FILES / f"format3_{kind}.convfor"), MODELS[kind][1]
        assert_allclose(model.best_estimator_.predict(X[N:]), ANSWERS[3, kind]["predicted"], 1e-7)
    assert_allclose(model.predict(X[N:]), MODELS["tuned_change"][2][N:], atol=0.6)
    model, X = load(FILES / "format3_tuned_gaps_in_x.convfor"), MODELS["tuned_gaps_in_x"][1]
    complete = [model.predict(X[:1]), *model.predict_band(X[:1], 0.7)]
    assert_allclose(np.array(complete)[:, 0, 0], [3.968863262, 3.724470949, 4.233861748], 1e-7)


def test_a_stretch_in_a_format_3_file_is_no_spike():
    """Release 0.3 listed it as a stretch far above expected, and took it for a fault."""
    table = load(FILES / "format3_stretch.convfor").outliers()
    found = table[["position", "points", "reason", "kind", "fault"]].to_numpy().tolist()
    assert found == [[41, 6, "stretch far above expected", "unusual", True]]


def test_a_format_3_fit_to_dask_arrays_answers_as_it_did():
    expected = json.loads((FILES / "format3_dask.json").read_text())
    model = load(FILES / "format3_dask.convfor")
    assert_allclose(model.predict(expected["X"]), expected["predicted"], rtol=1e-7)
    assert_allclose(model.predict_band(expected["X"]), expected["band"], rtol=1e-7)


def test_an_old_file_answers_new_questions_or_asks_for_a_refit():
    model, (_, X, Y, *_) = load(FILES / "format2_tuned_groups.convfor"), MODELS["tuned_groups"]
    assert abs(model.repair()[7, 2] - model.predict(X[7:8])[0, 2]) < 1 < abs(Y[7, 2])
    assert model.sample(X[N:], 5).shape == (2, 5, 6)
    assert model.best_estimator_.solver_ is None
    oldest = load(FILES / "format1_search.convfor")
    assert not hasattr(oldest, "residuals_")
    for call in (
        lambda: model.predict(X[N:], groups=[0, 1]),
        lambda: model.predict([[0, np.nan]]),
        lambda: oldest.sample(np.zeros((1, oldest.n_features_in_))),
        oldest.repair,
    ):
        with pytest.raises(ValueError, match="earlier release.*refit"):
            call()


@pytest.mark.parametrize(
    ("old", "new"),
    [("H", "h"), ("15T", "15min"), ("A-DEC", "Y-DEC"), ("2A-MAR", "2Y-MAR"), ("W-MON", "W-MON")],
)
def test_periods_open_whichever_pandas_wrote_them(old, new):
    first, second = (
        decode_version({"class": "pandas.Period", "fields": {"ordinal": 54, "freq": freq}}, 3, None)
        for freq in (old, new)
    )
    assert first == second and first.freqstr in (old, new)


def test_the_schema_names_every_parameter():
    stored = {entry.name: set(entry.fields.split()) for entry in SCHEMA}
    assert len(stored) == len(SCHEMA)
    for model in (FunctionalRegressor(), FunctionalRegressorCV()):
        assert stored[type(model).__name__] == set(model.get_params(deep=False))


@pytest.mark.parametrize("bits", [np.random.PCG64, np.random.Philox, np.random.MT19937])
def test_a_random_state_goes_on_where_it_was(bits, data, path):
    model = FunctionalRegressor(n_components=4, random_state=np.random.RandomState(bits(1)))
    model.fit(*data).save(path)
    assert load(path).random_state.rand() == model.random_state.rand()


SPLITTERS = [
    cls
    for cls in vars(model_selection).values()
    if hasattr(cls, "split") and inspect.isclass(cls) and not cls.__name__.startswith("Base")
]


@pytest.mark.parametrize("cls", SPLITTERS)
def test_every_splitter_of_scikit_learn_comes_back(cls):
    required = {"p": 2, "n_groups": 2, "test_fold": [0, 1, 0], "n_splits": 3}
    arguments = inspect.signature(cls).parameters
    splitter = cls(**{name: value for name, value in required.items() if name in arguments})
    arrays = []
    stored = encode(splitter, "cv", {entry.type: entry for entry in SCHEMA}, arrays)
    assert repr(decode_version(stored, FORMAT_VERSION, arrays.__getitem__)) == repr(splitter)


def test_a_generator_of_splits_is_refused_and_a_list_is_saved(data, path):
    model = FunctionalRegressorCV(cv=KFold(3).split(data[0])).fit(*data)
    with pytest.raises(TypeError, match="model.cv.*generator.*list"):
        model.save(path)
    model.set_params(cv=list(KFold(3).split(data[0]))).save(path)
    assert_array_equal(load(path).cv[2][1], [8, 9, 10, 11])


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o444])
def test_saving_again_keeps_the_permissions(mode, path):
    path.chmod(mode)
    load(path).save(path)
    assert stat.S_IMODE(path.stat().st_mode) == mode


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("member_left_open", [False, True])
def test_ctrl_c_while_saving_is_a_keyboard_interrupt(member_left_open, path, monkeypatch):
    model, before, real_open, held = load(path), path.read_bytes(), zipfile.ZipFile.open, []

    def interrupted(archive, *args, **options):
        if member_left_open:
            held.append(real_open(archive, *args, **options))
        raise KeyboardInterrupt

    monkeypatch.setattr(zipfile.ZipFile, "open", interrupted)
    with pytest.raises(KeyboardInterrupt):
        model.save(path)
    with contextlib.suppress(ValueError):  # its file is closed by now
        for member in held:
            member.close()
    held.clear()
    gc.collect()  # the archive complains once more as it goes
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_a_flipped_bit_in_any_header_is_refused(rng, path):
    """The arrays are too large for a reader's buffer to reach their checksums by chance."""
    FunctionalRegressor().fit(rng.normal(size=(90, 30)), rng.normal(size=(90, 40))).save(path)
    whole = path.read_bytes()
    for header in re.finditer(b"\x93NUMPY", whole):
        for offset in (8, 9, 21, 62):
            damaged = bytearray(whole)
            damaged[header.start() + offset] ^= 16
            path.write_bytes(damaged)
            with pytest.raises(ValueError, match="damaged"):
                load(path)


def test_a_failed_save_keeps_the_old_file(data, path, monkeypatch):
    before = path.read_bytes()
    with pytest.raises(TypeError, match="model.kernel.*callable"):
        FunctionalRegressor(kernel=lambda a, b: a @ b).fit(*data).save(path)
    with pytest.raises(NotFittedError):
        FunctionalRegressor().save(path)

    def full_disk(*args, **kwargs):
        raise OSError("No space left on device")

    monkeypatch.setattr(np.lib.format, "write_array", full_disk)
    with pytest.raises(OSError, match="No space"):
        FunctionalRegressor().fit(*data).save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_damaged_and_foreign_files_are_refused(path):
    whole = path.read_bytes()
    flipped = bytearray(whole)
    flipped[whole.index(b"\x93NUMPY") + 140] ^= 1
    for content in (b"", whole[:-30], whole[: len(whole) // 2], flipped, b"x,y\n", pickle.dumps(1)):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a convfor model, or is truncated or damaged"):
            load(path)


def test_a_newer_file_is_refused(path):
    rewrite(path, lambda manifest, _: manifest.update(version=99))
    with pytest.raises(ValueError, match="newer.*Upgrade"):
        load(path)


@pytest.mark.parametrize("route", ["class", "pickle", "method"])
def test_loading_runs_no_code(route, path):
    marker = path.with_name("touched")

    class Touch:
        def __reduce__(self):
            return Path.touch, (marker,)

    def change(manifest, members):
        if route == "class":
            manifest["model"] = {"class": "open", "fields": {"file": str(marker), "mode": "w"}}
        elif route == "method":
            manifest["model"]["state"]["predict"] = 1
        else:
            np.save(path.with_name("array"), np.array([Touch()]), allow_pickle=True)
            members["0.npy"] = path.with_name("array.npy").read_bytes()

    rewrite(path, change)
    with pytest.raises(ValueError, match="not a convfor model"):
        load(path)
    assert not marker.exists()
