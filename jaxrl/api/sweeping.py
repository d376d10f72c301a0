"""Searching over settings, and comparing algorithms across environments."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxrl.api.training import launch_in
from jaxrl.config import Code, toml
from jaxrl.config.config import NAMES
from jaxrl.config.configuring import Algorithm, Environment
from jaxrl.engine import devices
from jaxrl.storage import Folder
from jaxrl.storage.scratch import in_scratch
from jaxrl.sweeps import comparing, sweeping
from jaxrl.sweeps.configuring import specified
from jaxrl.sweeps.pairs import CODE_KEYS, is_a_comparison, pairs_of
from jaxrl.sweeps.results import Sweep
from jaxrl.training.launch import Launch
from jaxrl.training.recorder import Callback, StopTraining
from jaxrl_envs import UsageError


def sweep(
    source: Algorithm | Sequence[Algorithm] | Path,
    environment: Environment | Sequence[Environment] | None = None,
    /,
    *,
    out: Path | str | None = None,
    env_params: Mapping[str, Any] | None = None,
    dry_run: bool = False,
    callback: Callback | None = None,
    progress: bool = True,
    trust: Iterable[Any] = (),
    **settings: Any,
) -> Any:
    """Run `sweep(FILE)` or `sweep(algorithm, environment, search={...})`, and give the `Sweep`.

    `settings` are the keys of a sweep file: `search`, `method`, `trials`, `metric` and the sweep's
    other settings, `preset`, and those of a run. They override the file's. With `dry_run`, nothing
    is trained or written, and the result's `programs` is the number of programs that would be
    compiled. The other arguments are as in `train`.

    With a list of algorithms or of environments, it trains every pair and gives a `Comparison`.
    `search` is then optional, `only` holds settings for some pairs alone, and `reference` the
    returns by which reports normalise.
    """
    devices.set_up()
    code = Code(trust)
    given = toml.merged(toml.nested(settings), toml.nested({"env": env_params or {}}))
    if out is None and not dry_run:
        given["checkpoints"] = "off"
    written: toml.Document = {}
    names: toml.Document = {}
    if environment is not None:
        names = {"algorithm": source, "environment": environment}
    elif isinstance(source, str | Path):
        written = toml.read_settings(source)
        for key in (key for key in NAMES if key not in written):
            raise UsageError(f'{source} must name its {key}, as in {key} = "NAME".')
    else:
        raise UsageError("sweep takes a file, or an algorithm and an environment.")

    def launched(work: Callable[[Launch], Any]) -> Any:
        def work_in(folder: Folder) -> Any:
            return work(launch_in(folder, progress, callback, out is None))

        return in_scratch(work_in) if out is None else work_in(Folder(out))

    if is_a_comparison(written, given, names):
        home = Path(str(source)).parent if written else Path()
        pairs, reference = pairs_of(written, names | given, code, home)
        if dry_run:
            return comparing.forecast(pairs, reference, Folder(out or "."), code)
        return launched(lambda launch: comparing.start(launch, pairs, reference, code))

    for key in CODE_KEYS:
        code.require_allowed(key, written.get(key, ""))
    names = names or written
    spec = specified(names["algorithm"], names["environment"], toml.merged(written, given), code)
    for name in {*given, *(f"env.{name}" for name in given["env"])} & spec.dimensions.keys():
        raise UsageError(f"{name} is searched over, so it cannot also be set.")
    if dry_run:
        return sweeping.forecast(spec, Folder(out or "."))

    def search(launch: Launch) -> Sweep:
        try:
            return sweeping.start(launch, spec)
        except StopTraining:
            return Sweep(launch.folder.path, code)

    return launched(search)
