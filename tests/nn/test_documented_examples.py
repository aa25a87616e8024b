import re
import subprocess
import sys
from pathlib import Path

import pytest

PAGE = Path(__file__).parents[2] / "docs" / "layers.md"
EXAMPLES = re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize("index", range(2), ids=["introduction", "poisson residual"])
def test_example_passes_its_assertion(index):
    assert "\nassert " in EXAMPLES[index]
    exec(EXAMPLES[index], {})


def test_layers_import_without_pydantic():
    code = "import sys; sys.modules['pydantic'] = None; import gnocli.nn; print(*gnocli.nn.__all__)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == [
        "FTDLayer",
        "GNOLayer",
    ]
