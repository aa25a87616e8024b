import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

from gnocli import Surrogate
from gnocli.surrogate.parameter_ranges import get_parameter_ranges
from tests.paraview.cases import FLOW_MODEL, VARIANTS


def list_filters(path):
    return {proxy.get("name"): proxy for proxy in ElementTree.parse(path).find("ProxyGroup[@name='filters']")}


def test_models_are_added_updated_and_dropped(gno):
    for directory in ("a/best run", "b/best run"):
        Path(directory).mkdir(parents=True)
        shutil.copy(FLOW_MODEL, f"{directory}/model.gno")
    outcome = gno("paraview", "--out", "plugin")
    path = Path(outcome.out.strip())
    assert outcome.status == 0 and path == Path.cwd() / "plugin/gno.xml"
    assert list(list_filters(path)) == ["gno_filter"]
    gno("paraview", "a/best run", "--out", "plugin")
    gno("paraview", "b/best run/model.gno", "a/best run/model.gno", "--out", "plugin")
    assert list(list_filters(path)) == ["gno_filter", "gno_best_run_filter", "gno_best_run_2_filter"]
    shutil.rmtree("a")
    gno("paraview", "--out", "plugin")
    assert list(list_filters(path)) == ["gno_filter", "gno_best_run_2_filter"]


def test_a_foreign_file_or_a_missing_model_is_refused(gno):
    assert gno("paraview", "absent.gno", "--out", "plugin").status == 2
    assert not Path("plugin").exists()
    Path("models.json").write_text("mine")
    outcome = gno("paraview", "--out", ".")
    assert outcome.status == 2 and "was not written by gno" in outcome.err


def test_sliders_have_the_training_ranges_and_lists_the_categories(gno):
    path = gno("paraview", VARIANTS / "series.gno", "--out", "plugin").out.strip()
    proxy = list_filters(path)["gno_series_filter"]
    domain = proxy.find("*[@label='gain']/DoubleRangeDomain")
    assert 1 <= float(domain.get("min")) < 1.2 and 1.9 < float(domain.get("max")) <= 1 + 17 / 16
    assert [each.get("value") for each in proxy.iterfind("*[@label='alloy']//String")] == ["brass", "steel"]


def test_a_surface_model_has_parameter_ranges():
    assert get_parameter_ranges(Surrogate.load(FLOW_MODEL)) == {"speed": pytest.approx((1, 2), abs=0.1)}
