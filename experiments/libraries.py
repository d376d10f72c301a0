"""Tries every environment of the other JAX libraries, and prints a row for each.

python -m experiments.libraries [--full] [PREFIX ...]
"""

import argparse
import time

import jaxrl_envs
from jaxrl.config.configuring import configure
from jaxrl_envs import UsageError
from jaxrl_envs.adapters import objects
from jaxrl_envs.conformance import check_shapes


def names(prefixes: list[str]) -> list[str]:
    """Only the libraries that are asked for are imported."""
    asked = {prefix.partition(":")[0] for prefix in prefixes}
    libraries = [library for library in objects.BASES if library in asked]
    found = [f"{each}:{name}" for each in libraries for name in objects.adapter(each).NAMES]
    return [name for name in found if name.startswith(tuple(prefixes))]


def tried(name: str, is_full: bool) -> str:
    """The checks that it passes and the agents that accept it, or why it is refused."""
    try:
        check_shapes(env := jaxrl_envs.make(name))
        passed = jaxrl_envs.check(env) if is_full else ["shapes and types"]
    except UsageError as error:
        return f"refused | {error}"
    agents = [each for each in ("dqn", "ddpg", "alphazero") if _accepts(each, name)]
    return f"{', '.join(passed)} | {', '.join(agents) or 'no agent'}"


def _accepts(algorithm: str, name: str) -> bool:
    try:
        config = configure(algorithm, name, {})
        config.agent.check(config.env)
    except UsageError:
        return False
    return True


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m experiments.libraries")
    parser.add_argument("prefixes", nargs="*", default=[*objects.BASES], help="such as pgx:go")
    parser.add_argument("--full", action="store_true", help="also compile, play and draw")
    given = parser.parse_args()
    for each in names(given.prefixes):
        start = time.process_time()
        outcome = tried(each, given.full)
        print(f"| {each} | {outcome} | {time.process_time() - start:.1f} s |", flush=True)
