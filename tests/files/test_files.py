"""Paths, settings files and archives that are out of the ordinary; runs in other processes."""

import gc
import pickle
import resource
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

import jaxrl
import jaxrl_envs
from helpers import TINY, assert_same, finish, launch, tiny
from jaxrl import UsageError
from jaxrl.config import toml
from jaxrl.files import archives
from probes import Archer, Bandit, Constant, Target


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return tiny(out=tmp_path_factory.mktemp("run"), total_steps=64)


@pytest.mark.parametrize(
    "url", ["nowhere://bucket/a", "file:///a", "cache::nowhere://bucket", Path("nowhere://bucket")]
)
def test_a_url_is_not_taken_for_a_local_folder(run, tmp_path, monkeypatch, url):
    monkeypatch.chdir(tmp_path)
    for write in (
        lambda: tiny(out=url),
        lambda: tiny(out=Path(url).absolute()),
        lambda: jaxrl.pretrain("vae", out=url),
        lambda: jaxrl.sweep("dqn", "cartpole", search={"tau": [1]}, out=url, **TINY),
        lambda: jaxrl.resume(url),
        lambda: jaxrl.report(run, out=f"{url}/a.html"),
        lambda: jaxrl.export(run, f"{url}/a.stablehlo", "stablehlo"),
        lambda: jaxrl.render(run, f"{url}/a.gif"),
        lambda: jaxrl.benchmark(out=f"{url}/a.json"),
        lambda: jaxrl.benchmark(profile=url),
    ):
        with pytest.raises(UsageError, match="is a URL"):
            write()
    assert not list(tmp_path.iterdir())


def test_a_colon_alone_makes_no_url(tmp_path):
    assert tiny(out=tmp_path / "gymnax:CartPole-v1/12:30", total_steps=64).summary["finished"]


@pytest.mark.parametrize(
    "text",
    [
        "a." * 20_000 + "a = 1",
        '"a" . ' * 20_000 + "'a' = 1",
        "[" + "a." * 20_000 + "a]",
        "x = {" + "a." * 20_000 + "a = 1}",
        'x = """#"""" # """\n' + "a." * 20_000 + "a = 1",
        "".join(f"a{i}.a.a.a.a.a.a = 1\n" for i in range(40_000)),
    ],
    ids=["bare", "quoted", "table", "inline", "after a string", "many"],
)
@pytest.mark.skipif(sys.platform != "linux", reason="reads its size from /proc")
def test_dotted_keys_are_refused_in_little_memory(tmp_path, text):
    (tmp_path / "a.toml").write_text(text)
    size = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (size + 100 * 2**20, limits[1]))
    try:
        with pytest.raises(UsageError, match="limit"):
            toml.read(tmp_path / "a.toml")
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)


def test_dots_outside_keys_are_not_counted(tmp_path):
    dots = "S." * 50
    text = (
        f'# {dots}\na = \'{dots}\'\nb = "\\"{dots}"\nc = \'\'\'\n{dots}\'\'\'\nd = """\n{dots}"""'
    )
    (tmp_path / "a.toml").write_text(text := f"{text}\nsearch.env.x = {[0.5] * 30_000}")
    assert toml.read(tmp_path / "a.toml") == tomllib.loads(text)


def test_an_archive_holds_its_arrays_whatever_their_names(tmp_path):
    arrays = {"file": np.ones((2, 3)), "allow_pickle": np.zeros(2)}
    archives.write(tmp_path / "a.npz", {"steps": 1}, arrays)
    assert_same(archives.read(tmp_path / "a.npz"), ({"steps": 1}, arrays))


def test_a_policy_with_the_stray_array_of_numpy_2_0_loads(tmp_path):
    run = tiny(out=tmp_path, total_steps=64)
    parameters, file = run.policy().parameters, run.folder.policy(run.progress_of(0).wave)
    about, arrays = archives.read(file)
    archives.write(file, about, arrays | {"allow_pickle": False})
    assert_same(jaxrl.load(tmp_path).parameters, parameters)


def test_what_is_pickled_outlives_its_scratch_folder():
    settings = {"total_steps": 32, "eval_episodes": 4, "progress": False}
    sweep = jaxrl.sweep(Archer, Target, search={"aim": [0, 1]}, **settings)
    wrapped = jaxrl.train(Bandit, jaxrl_envs.ClipRewards(env=Constant()), **settings)
    policy = wrapped.policy()
    observations = np.zeros((1, *policy.input_space.shape))
    expected = sweep.tidy_csv(), sweep.best.returns, policy.act(observations)
    pickled, path = pickle.dumps((sweep, sweep.best, wrapped, policy)), sweep.path
    del sweep, wrapped
    gc.collect()
    assert not path.exists()

    sweep, best, wrapped, policy = pickle.loads(pickled)
    assert_same((sweep.tidy_csv(), best.returns, policy.act(observations)), expected)
    assert jaxrl.evaluate(wrapped, episodes=4)["return_mean"] == wrapped.returns[0]
    path = sweep.path
    del sweep
    assert not path.exists()


def test_a_scratch_folder_lasts_as_long_as_any_run_of_it():
    run = jaxrl.resume(tiny(total_steps=64), progress=False)
    gc.collect()
    assert run.policy().env_steps == 64


@pytest.mark.slow
def test_runs_cross_to_a_worker_and_back(run, tmp_path):
    (file := tmp_path / "crossing").write_bytes(pickle.dumps(run))
    script = f"""
import helpers, pathlib, pickle
file = pathlib.Path({str(file)!r})
given = pickle.loads(file.read_bytes())
file.write_bytes(pickle.dumps(helpers.tiny(total_steps=given.policy().env_steps)))
"""
    done = finish(launch("-c", script))
    assert done.returncode == 0, done.stderr
    assert pickle.loads(file.read_bytes()).policy().env_steps == 64
