"""The manual's callbacks run as written, and the trackers store what the run's own metrics hold."""

import json
import re
import sqlite3
import struct
from pathlib import Path

import numpy as np
import pytest

import jaxrl
from helpers import finish, launch

PAGE = Path(__file__).parents[2] / "docs/callbacks.md"
OFFLINE = {
    "DO_NOT_TRACK": "true",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "WANDB_ERROR_REPORTING": "false",
    "WANDB_MODE": "offline",
    # The audit hook cannot see its helper process, so that gets no machine to look into.
    "WANDB__DISABLE_STATS": "true",
    "WANDB__DISABLE_META": "true",
    "WANDB__DISABLE_MACHINE_INFO": "true",
}
WITHOUT_NETWORK = """
import os, sys

def refuse(event, arguments):
    is_remote = event == "socket.connect" and not isinstance(arguments[1], str)
    if is_remote or event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"):
        print("It reached for the network:", event, arguments, file=sys.stderr)
        os._exit(1)

sys.addaudithook(refuse)
for example in sys.argv[1:]:
    exec(example, {"__name__": "__main__"})
"""

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trackers")
    examples = re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.S)
    own = {"HOME": str(folder), "XDG_CONFIG_HOME": str(folder), "XDG_DATA_HOME": str(folder)}
    done = finish(launch("-c", WITHOUT_NETWORK, *examples, cwd=folder, **OFFLINE | own))
    assert done.returncode == 0, done.stderr
    return folder


def evaluations(run, member):
    metrics = jaxrl.open_run(run).metrics
    own = (metrics["member"] == member) & np.isfinite(metrics["eval_return"])
    assert own.sum() == 10
    return list(zip(metrics["env_steps"][own], metrics["eval_return"][own], strict=True))


def wandb_records(file):
    """Its file is a LevelDB log: blocks of 32 KiB, with a header of 7 bytes before each piece."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, at, record = file.read_bytes(), 7, b""
    while at + 7 <= len(content):
        size, kind = struct.unpack_from("<HB", content, at + 4)
        record, at = record + content[at + 7 : at + 7 + size], at + 7 + size
        if kind in (1, 4):  # a whole record, or the last piece of one
            yield Record.FromString(record)
            record = b""
        at += -at % 2**15 if -at % 2**15 < 7 else 0


def test_weights_and_biases_has_each_members_curve(folder, monkeypatch):
    for name, value in OFFLINE.items():
        monkeypatch.setenv(name, value)
    (file,) = folder.glob("wandb/offline-run-*/*.wandb")
    rows = [
        {x.key or x.nested_key[0]: json.loads(x.value_json) for x in record.history.item}
        for record in wandb_records(file)
    ]
    for member in (0, 1):
        name = f"eval_return/member_{member}"
        logged = [(row["env_steps"], row[name]) for row in rows if name in row]
        assert logged == evaluations(folder / "runs/wandb", member)


def test_mlflow_has_each_members_curve(folder):
    store = sqlite3.connect(folder / "mlflow.db")
    for member in (0, 1):
        query = "SELECT step, value FROM metrics WHERE key = ? ORDER BY step"
        logged = store.execute(query, [f"eval_return/member_{member}"]).fetchall()
        assert logged == evaluations(folder / "runs/mlflow", member)
    assert ("algorithm", "q_learning") in store.execute("SELECT key, value FROM params").fetchall()
    store.close()
