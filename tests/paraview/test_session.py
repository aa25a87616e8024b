from unittest.mock import Mock

import pytest

from gnocli.data.encoding import Encoding
from gnocli.data.shape_encoding import EncodedShape
from gnocli.paraview.session import Session
from tests.paraview.cases import build_cases


@pytest.mark.parametrize(
    "name, owner, method",
    [
        ("image", EncodedShape, "encode_points"),
        ("parts", EncodedShape, "encode_points"),
        ("network", Encoding, "encode_mesh"),
    ],
)
@pytest.mark.filterwarnings("ignore::gnocli.errors.GnoWarning")
def test_a_slider_neither_encodes_nor_sends_the_geometry_again(tmp_path, monkeypatch, name, owner, method):
    case = build_cases(tmp_path)[name]
    session = Session()
    session.set_input(case.mesh)
    request = {"model": case.model, "geometry": case.geometry, "time": 0, "design": None}
    (parameter, value), *other_values = case.values.items()
    reply, _ = session.predict_step(request | {"values": [(parameter, value), *other_values]})
    monkeypatch.setattr(owner, method, Mock(side_effect=AssertionError))
    request |= {"design": reply["design"], "values": [(parameter, value + 0.1), *other_values]}
    next_reply, data_objects = session.predict_step(request)
    assert next_reply["design"] == reply["design"]
    assert not any(data_object.GetNumberOfPoints() for data_object in data_objects)
