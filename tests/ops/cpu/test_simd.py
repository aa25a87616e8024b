import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(platform.machine() != "x86_64", reason="SSE2 is an x86 extension")
def test_kernels_match_the_reference_with_sse2_only(tmp_path):
    sse2_environment = {
        "NUMBA_CPU_NAME": "x86-64",
        "NUMBA_CPU_FEATURES": "+sse2",
        "NUMBA_CACHE_DIR": str(tmp_path),
    }
    test_paths = [
        Path(__file__).parents[1] / name for name in ("test_operators.py", "cpu/test_fused_sequential.py")
    ]
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        "-k",
        "dtype0 or fused_sequential",
        *test_paths,
    ]
    result = subprocess.run(command, env=os.environ | sse2_environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
