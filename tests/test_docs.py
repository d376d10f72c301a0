"""The manual's examples run as written."""

import re
import shlex
from pathlib import Path

import pytest

from helpers import command, finish, launch

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["environments.md", "extending.md", "sweeps.md", "export.md", "games.md"]
)
def test_examples_run(name, tmp_path):
    blocks = re.findall(
        r"```(python|sh|toml)\n(.*?)```", (ROOT / "docs" / name).read_text("utf-8"), re.S
    )
    assert blocks
    if name == "games.md":  # its commands train, and one waits for a player
        blocks = [block for block in blocks if block[0] == "python"]
    for language, text in blocks:
        if language == "sh":
            for line in text.splitlines():
                command(*shlex.split(line, comments=line.count(" # "))[1:], cwd=tmp_path)
        elif file := re.match(r"# (\w+\.(py|toml))\n", text):
            (tmp_path / file[1]).write_text(text, "utf-8")
        else:
            done = finish(launch("-c", text, cwd=tmp_path))
            assert done.returncode == 0, done.stderr
