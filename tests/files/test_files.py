"""Paths and archives that are out of the ordinary."""

from pathlib import Path

import numpy as np
import pytest

import jaxrl
from helpers import TINY, assert_same, tiny
from jaxrl import UsageError
from jaxrl.files import archives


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
