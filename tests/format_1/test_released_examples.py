"""The examples in the manual of release 0.1.0 still run. `examples` holds them, one file a page."""

from pathlib import Path

import pytest

from support.examples import run_example

PAGES = sorted((Path(__file__).parent / "examples").iterdir())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_they_run(page, provider, tmp_path, request):
    run_example(page.read_text(), provider, tmp_path, request)
