"""The manual's commands and snippets run, in order, with training cut short."""

import re
import shlex
from pathlib import Path

import pytest

import pointsmith as ps
from pointsmith.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_lead_somewhere(page, tmp_path, monkeypatch, village):
    monkeypatch.chdir(tmp_path)
    for name, part in {"tile": 0, "my_tiles/a": 0, "checked/b": 1}.items():
        ps.write(village.select((village.xyz[:, 0] > 30) == part), f"{name}.laz")
    text = re.sub(r"minutes([ =])\d+", r"epochs\g<1>1", page.read_text(encoding="utf-8"))
    for command in re.findall(r"^pointsmith (.*)$", text, re.MULTILINE):
        with pytest.raises(SystemExit, match=r"^0$"):
            main(shlex.split(command, comments=True))
    names = {"ps": ps}
    for snippet in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(snippet, names)
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", text)
    assert [link for link in links if not (page.parent / link).exists()] == []
