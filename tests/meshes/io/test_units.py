"""Units in text headers must agree between cases."""

import pytest

from gnocli.data.dataset import load_dataset
from gnocli.errors import InputError
from gnocli.recipe.schema import DataSettings


@pytest.mark.parametrize(
    ("header", "units", "output", "label"),
    [
        ("x ({0}),y ({0}),T", ("cm", "in"), "T", "the coordinates"),
        ("x,y,T\n[{0}],[{0}],[K]", ("cm", "in"), "T", "the coordinates"),
        ("% Dimension,2\n% Length unit,{0}\n% x,y,T", ("cm", "in"), "T", "the coordinates"),
        ("x,y,T\nm,m,{0}", ("K", "degC"), "T", '"T"'),
        ("x,y,T ({0})", ("K", "degC"), "T (K)", '"T"'),
    ],
)
def test_a_case_in_other_units_is_refused(tmp_path, header, units, output, label):
    for case in range(4):
        rows = "".join(f"{index % 4},{index // 4},{index + case}\n" for index in range(16))
        (tmp_path / f"{case}.csv").write_text(f"{header.format(units[case == 3])}\n{rows}")
    with pytest.raises(InputError, match=f"3.csv: has {label} in {units[1]}, and .*0.csv in {units[0]}"):
        load_dataset(DataSettings(cases=[str(tmp_path)], outputs=[output]))
