"""The manual's examples run as written, but for the length of the longer trainings."""

import importlib
import json
import re
import shlex
from pathlib import Path

import pytest

from docs import api_reference, reference
from helpers import GAMES, finish, launch

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

QUICK = ["environments.md", "extending.md", "export.md", "jobs.md", "settings.md", "spaces.md"]
QUICK += ["on_policy.md", "repeating.md", "comparisons.md"]
SHORTENED = ["agents.md", "deeptraffic.md", "games.md", "lane.md", "libraries.md"]
SHORTENED += ["imitation.md"]
LONG = ["README.md", "training.md", "runs.md", "bench.md", *SHORTENED]
LONG += ["tutorial.md", "migrating.md", "sweeps.md", "host.md"]
# These need a cluster or a GPU, or are run by test_experiments.py, or have no examples.
OTHERS = ["scale.md", "experiments.md", "performance.md", "fused.md"]
OTHERS += ["architecture.md", "glossary.md", "api.md", "reports.md"]
OTHERS += ["callbacks.md", "notebooks.md"]  # tests/api runs these, and looks at what they leave
OTHERS += ["go.md"]  # it needs GNU Go, and tests/go runs its like
CUT = ["total_steps=2048", "eval_episodes=2", "checkpoints=off"]

# A page's examples share a process, so that JAX is imported and each program is loaded only once.
RUN_EXAMPLES = """
import json, sys
from jaxrl.cli.main import main

for example in json.loads(sys.argv[1]):
    print("Running", example, file=sys.stderr)
    if isinstance(example, str):
        exec(example, {"__name__": "__main__"})
        continue
    sys.argv[1:] = example
    try:
        main()
    except SystemExit as stop:
        if stop.code:
            raise
"""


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


def test_paths_in_the_source_exist():
    homes = [ROOT, ROOT / "jaxrl", ROOT / "envs"]
    for page in PAGES:
        for path in re.findall(
            r"`([\w/]+/\w+\.py|(?:jaxrl|envs)/[\w/]+)`", page.read_text("utf-8")
        ):
            assert any((home / path).exists() for home in homes), f"{page.name} names {path}"


def test_the_reference_is_up_to_date():
    for file, text in reference.pages().items():
        assert file.read_text("utf-8") == text, "Run python docs/reference.py"


@pytest.mark.parametrize("package", api_reference.PACKAGES)
def test_every_public_name_is_described(package):
    descriptions = {}
    for entry in api_reference.entries(package):
        descriptions[entry.name] = entry.description
        descriptions |= {f"{entry.name}.{x.name}": x.description for x in entry.members or ()}
    assert descriptions.keys() > set(importlib.import_module(package).__all__)
    assert [name for name, text in descriptions.items() if not text] == []


def test_every_setting_is_described():
    owners = [owner for section in reference.sections().values() for owner in section.values()]
    settings = [each for owner in owners for each in owner.declarations().items()]
    assert [name for name, field in settings if not field.description] == []


@pytest.mark.slow
@pytest.mark.parametrize("name", QUICK + LONG)
def test_examples_run(name, tmp_path):
    (page,) = (page for page in PAGES if page.name == name)
    blocks = re.findall(r"```(python|sh|toml)\n(.*?)```", page.read_text("utf-8"), re.S)
    (tmp_path / "my_map.yaml").write_text(
        "tile_size: 0.585\ntiles:\n- [curve_left/W, curve_left/N]\n- [curve_left/S, curve_left/E]\n"
    )
    (tmp_path / "games.txt").write_bytes(GAMES.read_bytes())
    examples = []
    for language, text in blocks:
        if language == "sh":
            for line in re.findall(r"^jaxrl (.*?)(?: +#.*| > .*)?$", text, re.M):
                words = shlex.split(line)
                is_cut = name in SHORTENED and words[0] in ("train", "pretrain")
                examples.append(words + CUT * is_cut)
        elif file := re.match(r"# (\w+\.(py|toml))\n", text):
            (tmp_path / file[1]).write_text(text, "utf-8")
        else:
            examples.append(text)
    assert examples
    generator = {"XLA_FLAGS": ""} if name in LONG else {}  # conftest.py's is slow on some of these
    process = launch("-c", RUN_EXAMPLES, json.dumps(examples), cwd=tmp_path, **generator)
    done = finish(process, seconds=900)
    assert done.returncode == 0, done.stderr
