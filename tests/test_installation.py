"""An accelerator's plugin is installed, and stays when an extra is added."""

import os
import subprocess
from pathlib import Path

import pytest

import jaxrl
from jaxrl_envs import errors


@pytest.mark.parametrize(
    ("gpus", "extra"),
    [
        (["580.65.06, 9.0"], "cuda"),
        (["590.1, 12.0", "590.1, 7.5"], "cuda"),
        (["580.65.06, 7.0"], "cuda12"),
        (["580.65.06, 8.0", "580.65.06, 6.1"], "cuda12"),
        (["570.1, 9.0"], "cuda12"),
        (["470.1"], "cuda12"),
        (["NVIDIA-SMI has failed"], ""),
    ],
)
def test_make_chooses_cuda_and_keeps_it_beside_an_extra(tmp_path, gpus, extra):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\n" + "".join(f"echo {g}\n" for g in gpus))
    (tmp_path / "nvidia-smi").chmod(0o755)
    commands = subprocess.check_output(
        ["make", "--dry-run", "TPU=", f"VENV={tmp_path}", f"{tmp_path}/.extra-gymnax"],
        cwd=Path(__file__).parents[1],
        env={"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"},
        text=True,
    )
    assert (f'".[{extra}]"' if extra else '"."') in commands
    assert (f'".[gymnax,{extra}]"' if extra else '".[gymnax]"') in commands


def test_the_command_for_a_missing_extra_keeps_the_accelerators_plugin(monkeypatch):
    found = {"jax_cuda13_plugin": object()}
    monkeypatch.setattr(errors.importlib.util, "find_spec", found.get)
    with pytest.raises(jaxrl.UsageError, match=r"\.\[gymnax,cuda\]"):
        errors.require_extra("gymnax", "gymnax")
