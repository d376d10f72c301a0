"""Making the record of the command that is running: its words, its code and its versions.

A run folder gets shared, so this holds no environment variable, host name or remote's address.
"""

import contextlib
import datetime
import hashlib
import re
import sys
from pathlib import Path

import jaxrl
from jaxrl import files
from jaxrl.config import Population
from jaxrl.config.code import module_of
from jaxrl.engine import devices, hosts
from jaxrl.files import transactions
from jaxrl.storage import git, provenance, sources, summary
from jaxrl.storage.folder import Folder
from jaxrl.storage.provenance import Record
from jaxrl_envs import UsageError

_SECRET = r"[\w.-]*(?:token|secret|password|passwd|credentials?|auth|(?:[_-]|api)key)"
_HIDDEN = "***"


class Command:
    """One call that trains. A sweep's has many launches, and asks git only once."""

    def __init__(self) -> None:
        self._found: tuple[Record, dict[str, bytes]] | None = None

    def record(self, folder: Folder, population: Population, after: Folder | None = None) -> None:
        """Add it to the folder's records, which in an extension come `after` those of its run."""
        with transactions.changing(folder.path) as path:
            if hosts.is_primary():
                record, diffs = self._found = self._found or of_today(population)
                records = provenance.read(folder) or (provenance.read(after) if after else [])
                if not records or records[-1].started != record.started:
                    records.append(record.model_copy(update={"resumed": bool(folder.progress())}))
                provenance.write(Folder(path), records)
                for name, diff in diffs.items():
                    with files.replacing(path / name) as file:
                        file.write(diff)


def of_today(population: Population) -> tuple[Record, dict[str, bytes]]:
    """With the diffs that it names."""
    repositories, diffs = [], {}
    for root, used in _repositories(population).items():
        repository, diff = git.describe(root, used)
        if diff:
            repository.diff = f"uncommitted/{hashlib.sha256(diff).hexdigest()[:16]}.diff"
            diffs[repository.diff] = diff
        repositories.append(repository)
    run = population.base.run
    record = Record(
        started=datetime.datetime.now(datetime.UTC).isoformat(timespec="milliseconds"),
        command=without_secrets(_command()),
        repositories=repositories,
        versions=_installed() | summary.versions(),
        hardware=devices.hardware(),
        eval_episodes=run.eval_episodes,
        init_from=_policies_hash(Folder(run.init_from)) if run.init_from else None,
    )
    return record, diffs


def without_secrets(words: list[str]) -> list[str]:
    """A script's arguments may hold what its settings do not."""
    return [
        _HIDDEN
        if re.fullmatch(f"-{_SECRET}", before, re.I) and not word.startswith("--")
        else re.sub(rf"(?is)^({_SECRET}=).+|(://).+", rf"\1\2{_HIDDEN}", word)
        for before, word in zip(["", *words], words, strict=False)
    ]


def _command() -> list[str]:
    program, *arguments = sys.argv or [""]
    if "jaxrl" in Path(program.removesuffix("__main__.py")).parts[-1:]:
        return ["jaxrl", *arguments]
    return ["python", *filter(None, [program]), *arguments]


def _repositories(population: Population) -> dict[Path, list[Path]]:
    """Those of the current folder, the script, the user's modules, and a checkout of jaxrl."""
    used = sources.users_files(filter(None, map(module_of, population.code_names())))
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    used |= {Path(file).resolve() for file in (script, jaxrl.__file__) if file}
    found: dict[Path, list[Path]] = {}
    with contextlib.suppress(FileNotFoundError):  # the current folder may have been deleted
        if here := git.root_of(Path.cwd()):
            found[here] = []
    for file in sorted(used):
        is_source = file.suffix == ".py" and file.is_file() and not sources.is_installed(file)
        if is_source and (root := git.root_of(file.parent)):
            found.setdefault(root, []).append(file)
    return found


def _installed() -> dict[str, str]:
    """From the names of their folders, as reading every package's metadata is slow."""
    found = {}
    for place in reversed(sys.path):  # the first is the one that is imported
        with contextlib.suppress(OSError):
            for folder in Path(place).glob("*-*.dist-info"):
                name, _, version = folder.stem.rpartition("-")
                found[re.sub(r"[_.]", "-", name.lower())] = version
    return dict(sorted(found.items()))


def _policies_hash(folder: Folder) -> str:
    digest = hashlib.sha256()
    source = folder.winner if folder.winner.config.exists() else folder
    with contextlib.suppress(OSError, UsageError):  # a run that has begun no longer needs them
        for each in source.progress():
            digest.update(source.policy(each.wave).read_bytes())
    return digest.hexdigest()[:16]
