"""report.html: a self-contained, offline report on a model's accuracy."""

import logging
from importlib.util import find_spec

from gnocli.report.assessment import SplitEvaluation, read_history
from gnocli.runtime.ledger import OutputDirectory

__all__ = ["REPORT_FILE", "SplitEvaluation", "read_history", "write_report"]

logger = logging.getLogger(__name__)

REPORT_FILE = "report.html"


def write_report(evaluation: SplitEvaluation, directory: OutputDirectory, source: str) -> bool:
    """Write `REPORT_FILE` to `directory`. Return False if matplotlib is absent, as on a training machine."""
    if find_spec("matplotlib") is None:
        logger.info(
            f"matplotlib is not installed here; for {REPORT_FILE}, run `gno evaluate --report` where it is"
        )
        return False
    from gnocli.report.page import render_page

    directory.write_text(REPORT_FILE, source, render_page(evaluation))
    return True
