"""Runs and sweeps as HTML, as figures and in pandas; and the manual's page in a real kernel."""

import html.parser
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import jaxrl
from probes import Bandit, Coin

ROOT = Path(__file__).parents[2]
SMALL = {"total_steps": 64, "eval_episodes": 4, "seeds": 2, "progress": False}
MARKUP = r"<b>$\oops$"


class Labelled(Bandit):
    label: str = ""
    sizes: tuple[int, ...] = ()

    def step(self, key, state, envs, clock):
        return *super().step(key, state, envs, clock)[:2], {"step_size": self.step_size / 2}


@pytest.fixture(scope="module")
def sweep():
    search = {"step_size": [0.25, 0.5], "label": [MARKUP], "sizes": [[1, 2]]}
    return jaxrl.sweep(Labelled, Coin, search=search, final_seeds=2, **SMALL)


def parsed(page):
    tags, texts, parser = set(), [], html.parser.HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed(page)
    return tags, [text.strip() for text in texts]


def test_html_shows_results_and_keeps_text_as_text(sweep, tmp_path):
    theirs = jaxrl.open_run(shutil.copytree(sweep.path, tmp_path / "<i>"))  # and is not trusted
    tags, texts = parsed(theirs._repr_html_())
    assert texts.count(MARKUP) == 2
    assert f"{sweep.trials[0].return_mean:.5g}" in texts
    best_tags, texts = parsed(theirs.best._repr_html_())
    assert f"{sweep.best.returns[1]:.5g}" in texts
    assert not {"b", "i"} & (tags | best_tags)


def test_a_plot_has_the_median_of_each_trial(sweep):
    figure = sweep.plot("step_size")
    lines = {line.get_label().split()[2]: set(line.get_ydata()) for line in figure.axes[0].lines}
    assert lines == {"step_size=0.25": {0.125}, "step_size=0.5": {0.25}}
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert sweep.best.plot().axes[0].lines[1].get_ydata()[-1] == np.median(sweep.best.returns)
    with pytest.raises(jaxrl.UsageError, match="Did you mean 'eval_return'"):
        sweep.plot("eval_retrun")


@pytest.mark.extra
def test_pandas_gets_each_trials_settings_beside_its_metrics(sweep):
    table = sweep.to_pandas()
    groups = table.groupby(["trial", "search.step_size", "search.sizes"])
    assert groups["step_size"].mean().to_dict() == {
        (0, 0.25, "[1, 2]"): 0.125,
        (1, 0.5, "[1, 2]"): 0.25,
    }
    assert groups["member"].unique().map(list).tolist() == [[0, 1], [2, 3]]
    assert list(sweep.best.to_pandas()) == list(sweep.best.metrics)


@pytest.mark.slow
def test_the_manuals_notebook_runs_in_a_kernel(tmp_path, monkeypatch):
    import nbclient
    import nbformat
    from jupyter_client.manager import AsyncKernelManager

    for name in ("IPYTHONDIR", "JUPYTER_RUNTIME_DIR", "JUPYTER_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / name))
    monkeypatch.setenv("PYTHONPATH", ":".join(str(Path(place).absolute()) for place in sys.path))
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/notebooks.md").read_text(), re.S)
    notebook = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, blocks)])
    kernel = AsyncKernelManager(transport="ipc", ip=str(tmp_path / "k"))
    client = nbclient.NotebookClient(notebook, kernel, resources={"metadata": {"path": tmp_path}})
    client.execute(cleanup_kc=True)
    nbformat.write(notebook, tmp_path / "executed.ipynb")

    run, plot, sweep, lines, table = (
        [output.data for output in cell.outputs if "data" in output] for cell in notebook.cells
    )
    for *bars, result in (run, sweep):
        assert {bar["text/html"][:26] for bar in bars} == {'<progress value="1.0000"><'}
        assert "<table" in result["text/html"]
    assert all("image/png" in picture for (picture,) in (plot, lines))
    assert "search.learning_rate" in table[0]["text/plain"]
