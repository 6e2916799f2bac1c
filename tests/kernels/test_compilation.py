import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.integration
@pytest.mark.parametrize("capability", [80, 90])
def test_triton_kernels_compile(capability, tmp_path, triton_kernels):
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    script = Path(__file__).with_name("compile_triton.py")
    output = subprocess.check_output([sys.executable, script, str(capability)], env=environment, text=True)
    assert output.split() == [
        "lstm_forward",
        "lstm_backward",
        "crf_forward_backward",
        "crf_backtrack",
        "crf_transition_counts",
    ]
