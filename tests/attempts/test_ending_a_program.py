import subprocess
import sys

import pytest

from tests.support.cli import TIMEOUT

# It ends every child of its process, so it needs a process of its own.
STOPPED_AT_ONCE = """
import subprocess
from kodik_cli.isolation.worker import _end_children
program = subprocess.Popen(["sleep", "600"])
_end_children(program)
print(program.returncode)
"""


@pytest.mark.slow
def test_a_program_that_is_stopped_before_anything_waits_for_it_ends():
    output = subprocess.check_output([sys.executable, "-c", STOPPED_AT_ONCE], timeout=TIMEOUT)
    assert output == b"-15\n"
