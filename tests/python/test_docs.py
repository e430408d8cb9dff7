"""Each Python block of the README and the manual is a program that runs."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BLOCKS = {
    f"{page.parent.name}-{page.stem}-{i}": code
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    for i, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
}


@pytest.mark.parametrize("name", BLOCKS)
def test_the_block_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(BLOCKS[name], {"__name__": "__main__"})
