import resource
import sys
import tomllib
from pathlib import Path

import pytest

from jaxrl import UsageError
from jaxrl.config import toml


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
