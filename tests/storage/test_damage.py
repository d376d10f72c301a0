"""Whatever happens to a file of a run, a command works as before or says what is wrong."""

import shutil

import pytest

import jaxrl
from helpers import TINY, tiny
from jaxrl import UsageError

DAMAGE = {
    "emptied": lambda content: b"",
    "cut in half": lambda content: content[: len(content) // 2],
    "cut at a line": lambda content: content[: content.rfind(b"\n", 0, len(content) // 2) + 1],
    "cut after [env]": lambda content: content[: content.find(b"[env]") + 6],
    "overwritten": lambda content: b"\xff\x00[{" * 50,
    "of another shape": lambda content: b"[]",
    "deleted": None,
}
FILES = ["config.toml", "summary.json", "metrics.csv", "latest.npz", "progress.json"]


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    out = tmp_path_factory.mktemp("whole") / "sweep"
    settings = TINY | {"seeds": 1, "final_seeds": 1, "checkpoints": "keep", "progress": False}
    settings["env.gravity"] = 30
    return jaxrl.sweep("dqn", "cartpole", search={"tau": [0.1, 1]}, out=out, **settings)


def outcomes(folder):
    commands = {
        "eval": lambda: jaxrl.evaluate(folder, 0, episodes=4, env_params={"max_steps": 5}),
        "returns": lambda: jaxrl.open_run(folder).returns.tolist(),
        "trials": lambda: len(getattr(jaxrl.open_run(folder), "trials", ())),
        "resume": lambda: jaxrl.resume(folder, progress=False).returns.tolist(),
    }
    for name, command in commands.items():
        try:
            yield name, command()
        except UsageError as error:
            yield name, error


@pytest.mark.parametrize(
    ("part", "name"),
    [
        *(("best", name) for name in FILES),
        *((".", x) for x in [*FILES, "sweep.toml", "trials.jsonl"]),
    ],
)
def test_damage_is_named_or_harmless(sweep, tmp_path, part, name):
    expected = dict(outcomes(sweep.path / part))
    for kind, damage in DAMAGE.items():
        folder = shutil.copytree(sweep.path / part, tmp_path / kind)
        file = next(folder.glob(f"policies/*/{name}"), folder / name)
        file.write_bytes(damage(file.read_bytes())) if damage else file.unlink()
        for command, result in outcomes(folder):
            if isinstance(result, UsageError):
                assert str(folder) in str(result), (kind, command)
            else:
                assert result == expected[command], (kind, command)


def test_metrics_as_a_spreadsheet_leaves_them(sweep, tmp_path):
    folder = shutil.copytree(sweep.path / "best", tmp_path / "run")
    header, first, *rest = (folder / "metrics.csv").read_text().splitlines()
    lines = [header.upper(), "0.0" + first[1:], "  ", *rest]
    (folder / "metrics.csv").write_text("\n".join(lines), "utf-8-sig", newline="\r\n")
    assert list(jaxrl.open_run(folder).metrics["member"]) == [0] * (1 + len(rest))
    (folder / "metrics.csv").write_text("\n".join([header, first, "n/a" + first[1:]]))
    with pytest.raises(UsageError, match="line 3: member is 'n/a', not a whole number"):
        jaxrl.open_run(folder).metrics  # noqa: B018


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return tiny(out=tmp_path_factory.mktemp("run"), seeds=2, seed=7, snapshot_every=640)


@pytest.fixture
def copy(run, tmp_path):
    return shutil.copytree(run.path, tmp_path / "copy")


@pytest.mark.parametrize(
    "pattern",
    [
        "summary.json",
        "policies/*/latest.npz",
        "policies/*/progress.json",
        "checkpoints/*/*/state/_METADATA",
    ],
)
def test_a_truncated_file_is_named(copy, pattern):
    file = next(copy.glob(pattern))
    file.write_bytes(file.read_bytes()[:50])

    def use():
        jaxrl.load(copy)
        jaxrl.resume(copy, total_steps=2000, progress=False)

    with pytest.raises(UsageError, match="is damaged"):
        use()


def test_a_newer_format_is_refused(copy):
    (copy / "summary.json").write_text('{"format": 99}')
    with pytest.raises(UsageError, match="newer jaxrl"):
        jaxrl.load(copy)
