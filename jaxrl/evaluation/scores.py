"""From played episodes to the figures that are logged and reported."""

from typing import Any

import numpy as np

from jaxrl.evaluation import statistics
from jaxrl.learning.episodes import Episodes
from jaxrl_envs import Env, Median, UsageError
from jaxrl_envs.faults import Fault, worst


def logged_scores(env: Env, played: Episodes) -> dict[str, np.ndarray]:
    """Columns of metrics, from [members, episodes]."""
    scores = {"return": played.returns.mean(axis=1, dtype=np.float64)}
    for name, measure in played.measures.items():
        if isinstance(measure, Median):
            scores[name] = statistics.upper_median(measure.value)
        else:
            scores[name] = measure.mean(axis=1, dtype=np.float64)
    if env.competitive:
        scores |= _results(played.returns)
        scores["elo"] = statistics.elo(_points(played.returns), played.returns.shape[1])
    return {f"eval_{name}": value for name, value in scores.items()}


def reported_scores(env: Env, played: Episodes) -> dict[str, Any]:
    """What `jaxrl eval` says of one member's episodes."""
    returns = played.returns.astype(np.float64)
    if played.faults is not None and (fault := Fault(worst(played.faults))):
        raise UsageError(f"The environment gave {fault.describe(env.observation_space)}.")
    if not np.isfinite(returns).all():
        raise UsageError("The environment gave a reward that is not finite.")
    spread = float(returns.std(ddof=1)) if len(returns) > 1 else None
    return {
        "episodes": len(returns),
        **(_record(returns) if env.competitive else {}),
        **_measures(played.measures),
        "return_mean": float(returns.mean()),
        "return_stderr": spread and spread / len(returns) ** 0.5,
        "return_std": spread,
        "return_min": float(returns.min()),
        "return_max": float(returns.max()),
        "length_mean": float(played.lengths.mean()),
    }


def _measures(measures: dict[str, Any]) -> dict[str, Any]:
    """Each with its 95% interval, to the precision of the float32 that it came in."""
    scores: dict[str, Any] = {}
    for name, measure in measures.items():
        if isinstance(measure, Median):
            found = statistics.median_estimate(measure.value)
        else:
            found = statistics.mean_estimate(measure)
        value, *ends = (float(f"{x:.6g}") if np.isfinite(x) else None for x in found)
        scores |= {name: value, f"{name}_interval": ends}
    return scores


def _record(returns: np.ndarray) -> dict[str, Any]:
    """An end of Elo's interval is None where the games set no limit."""
    points, games = float(_points(returns)), len(returns)
    ends = statistics.proportion_interval(points, games)
    return {name: int(count) for name, count in _results(returns).items()} | {
        "points": points,
        "elo": float(statistics.elo(points, games)),
        "elo_interval": [float(statistics.elo(x)) if 0 < x < 1 else None for x in ends],
    }


def _results(returns: np.ndarray) -> dict[str, np.ndarray]:
    outcomes = {"wins": returns > 0, "draws": returns == 0, "losses": returns < 0}
    return {name: games.sum(axis=-1) for name, games in outcomes.items()}


def _points(returns: np.ndarray) -> np.ndarray:
    return ((1 + np.sign(returns)) / 2).mean(axis=-1, dtype=np.float64)
