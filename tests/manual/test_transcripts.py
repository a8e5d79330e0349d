"""The output that the pages show is what their commands print."""

import pytest

from tests.generate.markdown import DOCS, code_blocks
from tests.manual.scenes import PROJECT, SCENES
from tests.manual.transcripts import comparable, run_page, steps_of
from tests.support.helpers import require

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("page", [page.name for page in DOCS.glob("*.md") if steps_of(page.name)])
def test_a_page_shows_what_its_commands_print(page, home):
    for program in SCENES[page].programs:
        require(program)
    for (command, shown), printed in zip(steps_of(page), run_page(page, home), strict=True):
        assert comparable(printed) == comparable(shown), (
            f"$ {command}\n{printed}\nIf that is right: python -m tests.manual.transcripts {page}"
        )


def test_the_walkthrough_has_the_reader_save_the_same_project():
    saved = code_blocks((DOCS / "start.md").read_text(), "python")
    assert saved == [PROJECT["cart.py"], PROJECT["check_cart.py"]]
