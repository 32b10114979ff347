"""Tables that come from files as spreadsheets save them."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from convfor import FunctionalRegressor
from convfor.data.outputs import OutputLayout
from convfor.data.sample import read_sample

INPUTS, CURVES = "day,heat,wind\na,1,5\nb,2,3\nc,4,4\n", "day,8:00,9:00\na,1,2\nb,3,5\nc,2,7\n"
OUTPUTS = ",flow,flow,level\n,8:00,9:00,8:00\na,1,2,3\nb,3,5,1\n"


def read(text, **options):
    return pd.read_csv(io.StringIO(text), index_col=0, **options)


@pytest.mark.filterwarnings("error")
def test_spaces_around_column_names_do_not_matter():
    model = FunctionalRegressor().fit(read(INPUTS), read(CURVES))
    spaced = read(INPUTS.replace(",", ", "))
    assert_array_equal(model.predict(spaced), model.predict(read(INPUTS)))
    layout = OutputLayout.of(read(OUTPUTS, header=[0, 1]), None)
    later = read(OUTPUTS.replace("flow", "flow "), header=[0, 1]).iloc[:, ::-1]
    assert layout.places(later, "Y").tolist() == [2, 1, 0]


@pytest.mark.parametrize(
    ("X", "Y", "message"),
    [
        (INPUTS.replace(",", ";"), CURVES, "X has no columns.*sep="),
        (INPUTS, CURVES.replace(",", "\t"), "Y has no columns.*sep="),
        ("Report,,\n" + INPUTS, CURVES, "such as 'heat'.*skiprows="),
        (INPUTS.replace("2", " "), CURVES, "such as ' '.*skipinitialspace="),
        (INPUTS, CURVES + "Total,6,14\n", "Row 'Total' of Y is the total"),
        (INPUTS, CURVES + ",,\n", "blank last rows"),
    ],
)
def test_a_misread_file_is_refused_with_its_cause(X, Y, message):
    with pytest.raises(ValueError, match=message):
        read_sample(read(X), read(Y))


def test_the_header_of_several_outputs():
    layout = OutputLayout.of(read(OUTPUTS, header=[0, 1]), None)
    with pytest.raises(ValueError, match="observed has no columns"):
        layout.parts(read(OUTPUTS.replace(",", ";"), header=[0, 1]), "observed")
    merged = read(OUTPUTS.replace("flow,flow", "flow,"), header=[0, 1])
    for call in (lambda: OutputLayout.of(merged, None), lambda: read_sample(merged, np.eye(2))):
        with pytest.warns(UserWarning, match="merged cells"):
            call()
