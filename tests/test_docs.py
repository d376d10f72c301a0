"""The manual's examples run as written, but for the length of the longer trainings."""

import re
import shlex
from pathlib import Path

import pytest

from docs import reference
from helpers import command, finish, launch

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

QUICK = ["environments.md", "extending.md", "export.md", "sweeps.md", "jobs.md"]
SHORTENED = ["agents.md", "deeptraffic.md", "games.md", "lane.md"]
LONG = ["README.md", "training.md", "runs.md", "bench.md", *SHORTENED]
# These need a cluster, or are run by test_experiments.py, or have no examples.
OTHERS = ["scale.md", "experiments.md", "architecture.md", "performance.md", "settings.md"]
CUT = ["total_steps=2048", "eval_episodes=2", "checkpoints=off"]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_every_page_is_listed_and_tried():
    assert sorted(page.name for page in PAGES) == sorted(QUICK + LONG + OTHERS)
    assert all(f"(docs/{page.name})" in PAGES[0].read_text("utf-8") for page in PAGES[1:])


def test_the_reference_is_up_to_date():
    assert reference.PAGE.read_text("utf-8") == reference.page(), "Run python docs/reference.py"


@pytest.mark.slow
@pytest.mark.parametrize("name", QUICK + LONG)
def test_examples_run(name, tmp_path):
    (page,) = (page for page in PAGES if page.name == name)
    blocks = re.findall(r"```(python|sh|toml)\n(.*?)```", page.read_text("utf-8"), re.S)
    assert blocks
    generator = {"XLA_FLAGS": ""} if name in LONG else {}  # conftest.py's is slow on some of these
    (tmp_path / "my_map.yaml").write_text(
        "tile_size: 0.585\ntiles:\n- [curve_left/W, curve_left/N]\n- [curve_left/S, curve_left/E]\n"
    )
    for language, text in blocks:
        if language == "sh":
            for line in re.findall(r"^jaxrl (.*?)(?: +#.*| > .*)?$", text, re.M):
                words = shlex.split(line)
                words += CUT * (name in SHORTENED and words[0] in ("train", "pretrain"))
                command(*words, cwd=tmp_path, **generator)
        elif file := re.match(r"# (\w+\.(py|toml))\n", text):
            (tmp_path / file[1]).write_text(text, "utf-8")
        else:
            done = finish(launch("-c", text, cwd=tmp_path, **generator))
            assert done.returncode == 0, done.stderr
