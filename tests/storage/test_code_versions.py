"""A run goes on only under the code that trained it."""

import importlib
import json
import re
import runpy
import shutil
import sys

import pytest

import jaxrl
from jaxrl import UsageError
from jaxrl.config.code import Code
from jaxrl.config.config import Config
from jaxrl.config.population import Population
from jaxrl.storage import code_versions, sources
from probes import Archer, Bandit, Constant, Target

SMALL = {"total_steps": 32, "eval_episodes": 4, "progress": False}
FILES = {
    "my_prize.py": "PRIZE = 1.0",
    "my_env.py": "import probes\nfrom my_prize import PRIZE\n"
    "def make(): return probes.Constant(reward=PRIZE)",
    "my_agent.py": "import probes\nRATE = 1.0\ndef make(): return probes.Bandit()",
    "my_network.py": "import flax.linen as nn\ndef make(n): return nn.Dense(int(1.0 * n))",
}


@pytest.fixture
def edit(tmp_path, monkeypatch):
    """Writes the user's modules, and gives a function that changes one for a new process."""

    def forget():
        for name in FILES:
            sys.modules.pop(name.removesuffix(".py"), None)
        importlib.invalidate_caches()

    def change(name, before, after, reload=True):
        (tmp_path / name).write_text(FILES[name].replace(before, after))
        reload and forget()

    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield change
    forget()


@pytest.mark.parametrize(
    ("file", "kind"), [("my_prize.py", "environment"), ("my_agent.py", "algorithm")]
)
def test_a_run_is_not_resumed_once_a_users_code_has_changed(edit, tmp_path, file, kind):
    names, out = ("my_agent:make", "my_env:make"), tmp_path / "run"
    versions = jaxrl.train(*names, out=out, **SMALL).code_versions
    edit(file, "1.0", "0.5")
    assert jaxrl.train(*names, **SMALL).code_versions != versions
    with pytest.raises(UsageError, match=f"{kind}'s code has changed.*init_from="):
        jaxrl.resume(out, total_steps=64, trust=names)
    (out / "curve.png").unlink()  # drawing it again trains nothing, and must not hide the change
    assert jaxrl.resume(out, trust=names).code_versions == versions

    edit(file, "1.0", "(1.0)  # as it was")
    assert jaxrl.resume(out, total_steps=64, trust=names).code_versions == versions
    assert {jaxrl.open_run(out).code_versions} == {versions}


def test_the_hash_is_of_the_network_that_runs(edit):
    def today():
        settings = {"algorithm": "dqn", "environment": "cartpole", "network": "my_network:make"}
        return code_versions.of_today(Population(Config(settings, Code("my_network:make"))))

    first = today()
    assert first.keys() == {"algorithm_version", "environment_version", "network_source"}
    edit("my_network.py", "1.0", "2.0", reload=False)
    assert today() == first
    edit("my_network.py", "1.0", "2.0")
    assert today() != first


SCRIPT = """
import probes
GRAVITY = 1.0
def pull(): return GRAVITY * 2
class Mine(probes.Constant):
    def observe(self, state): return pull() + 3
steps = 4
"""


@pytest.mark.parametrize(
    ("before", "matters"), [("1.0", True), ("2", True), ("3", True), ("4", False)]
)
def test_of_a_script_only_what_the_class_uses_counts(tmp_path, before, matters):
    def digest(name, text):
        (tmp_path / name).write_text(
            text + "from jaxrl.storage import sources\nfound = sources.digest([Mine])"
        )
        return runpy.run_path(str(tmp_path / name), run_name="__main__")["found"]

    assert (digest("a.py", SCRIPT) != digest("b.py", SCRIPT.replace(before, "9"))) == matters


def test_code_without_a_file_is_hashed_too():
    def digest(text):
        exec(text, namespace := {"__name__": "__main__"})
        return sources.digest([namespace["Mine"]])

    assert digest(SCRIPT) == digest("\n" + SCRIPT) != digest(SCRIPT.replace("3", "9"))


@pytest.mark.parametrize(("owner", "kind"), [(Archer, "algorithm"), (Target, "environment")])
def test_a_sweep_is_not_resumed_under_another_version(tmp_path, monkeypatch, owner, kind):
    sweep = jaxrl.sweep(Archer, Target, search={"aim": [0, 1]}, out=tmp_path, **SMALL)
    shutil.rmtree(sweep.folder.winner.path)  # as if it had stopped before training its winner
    del sweep.summary["best"]
    sweep.folder.summary.write_text(json.dumps(sweep.summary))
    monkeypatch.setattr(owner, "version", 7, raising=False)
    with pytest.raises(UsageError, match=rf"{kind}'s code has changed.*version 1 to 7"):
        jaxrl.resume(tmp_path, trust=[Archer, Target])


@pytest.mark.parametrize(
    ("settings", "version"),
    [
        ("batch_norm = true", "1"),
        ("batch_norm = true\nbfloat16 = false", "2"),
        ("batch_norm = false\nbfloat16 = false", "1"),
    ],
)
def test_the_version_in_format_1_follows_from_the_settings(tmp_path, settings, version):
    run = jaxrl.train(Bandit, Constant, out=tmp_path, **SMALL)
    del run.summary["code_versions"]
    run.folder.summary.write_text(json.dumps(run.summary | {"format": 1}))
    config = run.folder.config
    config.write_text(re.sub("algorithm.*", f'algorithm = "ddpg"\n{settings}', config.read_text()))
    assert jaxrl.open_run(tmp_path).code_versions == (
        ("algorithm_version", version),
        ("environment_version", "1"),
    )
