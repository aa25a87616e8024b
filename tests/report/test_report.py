import os
import re
import shutil
import subprocess
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from gnocli.evaluation.metrics import compute_case_errors
from gnocli.evaluation.scores import CaseResult
from gnocli.meshes.io.read import convert_to_mesh
from gnocli.meshes.io.write import write_mesh
from gnocli.meshes.mesh import Mesh, create_empty_cells
from gnocli.report import SplitEvaluation, write_report
from gnocli.report.assessment import grade_field, recommend_next_step
from gnocli.report.field_plots import plot_field
from gnocli.report.views import build_views
from tests.studies import QUICK, build_square, write_study
from tests.surrogate.quantities.test_evaluator import (
    LINEAR_FIELDS,
    build_box,
    build_exact_prediction,
    build_fluid_shell,
    build_mesh,
    build_sphere,
)

NAME = '<script>"$\\x$" & [red]温度'


class ParsedPage(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags = []
        self.text = ""
        self.links = []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for key, value in attributes if key in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def build_case_with_markup_name(seed):
    source_mesh = build_square(seed=seed)
    mesh = replace(convert_to_mesh(source_mesh), point_fields={NAME: source_mesh.point_data["p"]})
    return SimpleNamespace(write=lambda path: write_mesh(mesh, path))  # meshio does not escape names


@pytest.fixture
def report_path(gno, tmp_path):
    recipe = write_study(tmp_path, build_case_with_markup_name, outputs=[NAME])
    Path("test/case_100.vtu").rename("test/a&lt;b.vtu")
    outcome = gno(
        "train", recipe, *QUICK, "training.report=true", f"quantities.<i>.max={NAME}", "--out", "run"
    )
    assert outcome.status == 0 and "report.html" in outcome.err
    return tmp_path / "run/report.html"


def test_report_is_self_contained_and_escapes_names(gno, report_path):
    assert gno("evaluate", "run", "test", "--report").status == 0
    for path in (report_path, Path("evaluation/report.html")):
        page = ParsedPage(path.read_text(encoding="utf-8"))
        assert not {"script", "i"} & set(page.tags)
        assert all(name in page.text for name in (NAME, "<i>", "a&lt;b", "Learning curves", "Worst case"))
        assert len(page.links) == 5 and all(link.startswith("data:image/png") for link in page.links)


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")
def test_browser_renders_every_image_without_overflow(report_path, tmp_path):
    probe = """<script>onload = () => document.title = [
        [...document.images].filter(image => image.naturalWidth > 300).length,
        document.documentElement.scrollWidth <= innerWidth]</script>"""
    report_path.write_text(report_path.read_text(encoding="utf-8") + probe, encoding="utf-8")
    flags = (
        "headless disable-gpu no-first-run disable-background-networking disable-component-update dump-dom"
    )
    flags += " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [
        "chromium",
        *(f"--{flag}" for flag in flags.split()),
        f"--user-data-dir={tmp_path / 'profile'}",
    ]
    dom = subprocess.run([*command, report_path.as_uri()], capture_output=True, check=True, timeout=90).stdout
    assert re.search(rb"<title>(.*?)</title>", dom)[1] == b"5,true"


def test_without_matplotlib_the_report_is_skipped(monkeypatch, tmp_path, caplog):
    monkeypatch.setattr("gnocli.report.find_spec", lambda name: None)
    with caplog.at_level("INFO", logger="gnocli"):
        assert not write_report(None, tmp_path, "")
    assert "gno evaluate --report" in caplog.text


@pytest.mark.parametrize(
    "error, expected_grade", [(0.01, "accurate"), (0.1, "fair"), (0.5, "rough"), (2, "no better")]
)
@pytest.mark.parametrize("offset", [0, 101325])
def test_grade_is_independent_of_the_field_offset(error, expected_grade, offset):
    exact = build_exact_prediction(convert_to_mesh(build_square()), {"f": lambda p, t: offset + 3 * p[:, 0]})
    assert grade_field(
        compute_case_errors(replace(exact, fields={"f": exact.fields["f"] + error}))["f"]
    ).startswith(expected_grade)


@pytest.mark.parametrize(
    "training_error, by_pod, expected_prefix",
    [(0.01, "", "More cases"), (0.09, "", "More minutes"), (0.09, "f", "POD")],
)
def test_advice_follows_the_generalisation_gap(training_error, by_pod, expected_prefix):
    errors = {"f": {"centred_l2": 0.1}}
    evaluation = SplitEvaluation(
        "",
        "test",
        [CaseResult("", errors, {}, {}, frozenset(by_pod))],
        None,
        [{"training_error": training_error}],
    )
    assert recommend_next_step(evaluation, errors).startswith(expected_prefix)


def test_raster_pixels_interpolate_the_field():
    prediction = build_exact_prediction(build_box(), {"x": lambda p, t: p[:, 0]})
    _, section = build_views(prediction)
    columns = np.nonzero(section.pixel_mask)[1]
    assert section.pixel_mask.mean() > 0.99
    assert section.sample_field(prediction.fields["x"].ravel(), "points") == pytest.approx(
        (columns + 0.5) / 280
    )
    prediction = build_exact_prediction(build_fluid_shell(), {"r": lambda p, t: np.linalg.norm(p, axis=1)})
    surface_view, section = build_views(prediction)
    # The outer boundary, at radius 2, occludes the wall.
    assert surface_view.sample_field(prediction.fields["r"].ravel(), "points") == pytest.approx(2)
    assert section.pixel_mask.mean() == pytest.approx(3 * np.pi / 16, rel=0.02)


def build_line_mesh():
    return build_mesh(np.linspace(0, 1, 9)[:, None] * [1, 0, 0], 3, np.c_[0:8, 1:9])


@pytest.mark.parametrize(
    "mesh_factory, location, plot_count",
    [
        (build_line_mesh, "cells", 1),
        (build_sphere, "cells", 1),
        (build_box, "cells", 2),
        (lambda: build_box((4, 4, 1)), "points", 1),
    ]
    + [(lambda: Mesh("cloud", build_sphere().points, create_empty_cells()), "points", 1)],
)
def test_every_mesh_kind_is_plotted_at_the_time_of_largest_error(mesh_factory, location, plot_count):
    prediction = build_exact_prediction(
        mesh_factory(), {"u": LINEAR_FIELDS["u"]}, location, times=(0.0, 0.5, 1.0)
    )
    prediction.fields["u"][:, 1] += 0.1
    plots = list(plot_field(prediction, prediction.encoding.outputs[0][0], build_views(prediction)))
    assert len(plots) == plot_count and all("time 0.5" in text and png[1:4] == b"PNG" for text, png in plots)
