"""Searching over settings."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from jaxrl.api.training import launch_in
from jaxrl.config import Code, toml
from jaxrl.config.config import NAMES
from jaxrl.config.configuring import Algorithm, Environment, configure
from jaxrl.engine import devices
from jaxrl.storage import Folder
from jaxrl.storage.scratch import in_scratch
from jaxrl.sweeps import sweeping
from jaxrl.sweeps.results import Sweep
from jaxrl.sweeps.spec import DEFAULT_SEEDS, Spec, split
from jaxrl.training.launch import with_shards_resolved
from jaxrl.training.recorder import Callback, StopTraining
from jaxrl_envs import UsageError


def sweep(
    source: Algorithm | Path,
    environment: Environment | None = None,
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
    """
    devices.set_up()
    code = Code(trust)
    given = toml.merged(toml.nested(settings), toml.nested({"env": env_params or {}}))
    fixed = {*given, *(f"env.{name}" for name in given.get("env", ()))}
    if environment is None:
        if not isinstance(source, str | Path):
            raise UsageError("sweep takes a file, or an algorithm and an environment.")
        written = toml.read_settings(source)
        for key in (key for key in NAMES if key not in written):
            raise UsageError(f'{source} must name its {key}, as in {key} = "NAME".')
        for key in (*NAMES, "network"):
            code.require_allowed(key, written.get(key, ""))
        source, environment = written["algorithm"], written["environment"]
        given = toml.merged(written, given)
    search, options, given = split(given)
    preset = str(given.pop("preset", "default"))
    given = {"seeds": DEFAULT_SEEDS, "preset_scale": 1, "checkpoints": "while_running"} | given
    if out is None and not dry_run:
        given["checkpoints"] = "off"
    base = configure(source, environment, given, preset=preset, code=code)  # type: ignore[arg-type]
    spec = Spec.checked(with_shards_resolved(base), search, options)
    for name in fixed & spec.dimensions.keys():
        raise UsageError(f"{name} is searched over, so it cannot also be set.")
    if dry_run:
        return sweeping.forecast(spec, Folder(out or "."))

    def sweep_in(folder: Folder) -> Sweep:
        try:
            return sweeping.start(launch_in(folder, progress, callback, out is None), spec)
        except StopTraining:
            return Sweep(folder.path, code)

    return in_scratch(sweep_in) if out is None else sweep_in(Folder(out))
