"""Features of observations that are dictionaries: each part is read as it would be alone."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax

from jaxrl.networks import images
from jaxrl.networks.extractor import FeatureExtractor, NetworkSettings
from jaxrl.networks.inputs import can_normalise, joined
from jaxrl.networks.mlp import Mean
from jaxrl_envs import Dict, Space, UsageError
from jaxrl_envs.history import History
from jaxrl_envs.spaces import ArraySpace, map_parts, parts


@dataclasses.dataclass(frozen=True)
class DictExtractor:
    """A `FeatureExtractor` for each part. Torsos and normalisers are dictionaries like the space.

    The built-in network gets all features side by side, and a user's own gets them by name.
    """

    settings: NetworkSettings
    space: Dict

    @property
    def width(self) -> int:
        return self._extractors[0].width

    def check(self, history: History) -> None:
        spaces = parts(self.space).values()
        if self.settings.conv not in ("auto", ()) and not any(map(images.is_image, spaces)):
            raise UsageError("conv needs images: parts of height × width × channels bytes.")
        if self.settings.observation_knots and not any(map(_takes_knots, spaces)):
            raise UsageError("observation_knots needs a part that is an array of floats.")
        for extractor in self._extractors:
            extractor.check(history)

    def init(self, key: jax.Array) -> tuple[Any, Any]:
        keys = iter(jax.random.split(key, len(self._extractors)))
        made = self._each(lambda extractor: extractor.init(next(keys)))
        torsos, examples = (map_parts(lambda _, x, i=i: x[i], self.space, made) for i in (0, 1))
        return torsos, self._presented(examples)

    def init_normaliser(self) -> Any:
        return self._each(FeatureExtractor.init_normaliser)

    def track(self, normaliser: Any, observations: Any, shard_mean: Mean) -> Any:
        return self._each(lambda part, *own: part.track(*own, shard_mean), normaliser, observations)

    def normalise(self, normaliser: Any, observations: Any) -> Any:
        return self._each(FeatureExtractor.normalise, normaliser, observations)

    def apply(self, torso: Any, batch: Any) -> Any:
        return self._presented(self._each(FeatureExtractor.apply, torso, batch))

    def _presented(self, features: Any) -> Any:
        return features if callable(self.settings.network) else joined(features)

    @property
    def _extractors(self) -> list[FeatureExtractor]:
        return [*map(self._of_part, parts(self.space).values())]

    def _each(self, function: Callable[..., Any], *values: Any) -> Any:
        return map_parts(
            lambda part, *own: function(self._of_part(part), *own), self.space, *values
        )

    def _of_part(self, part: ArraySpace) -> FeatureExtractor:
        """`conv` and `observation_knots` apply to the parts that they suit."""
        suits = {"conv": images.is_image(part), "observation_knots": _takes_knots(part)}
        idle = {name: () for name, is_suited in suits.items() if not is_suited}
        return FeatureExtractor(self.settings.replace(**idle), part)


Extractor = FeatureExtractor | DictExtractor


def extractor_for(settings: NetworkSettings, space: Space) -> Extractor:
    if isinstance(space, Dict):
        return DictExtractor(settings, space)
    return FeatureExtractor(settings, space)


def _takes_knots(part: ArraySpace) -> bool:
    return part.dtype.startswith("float") and can_normalise(part) and bool(part.shape)
