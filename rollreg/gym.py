"""Recording the episodes of Gymnasium environments. It needs the extra `gym`."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from rollreg.errors import UsageError
from rollreg.recording.environments import EpisodeStreams
from rollreg.recording.live_steps import exactly_as
from rollreg.support.extras import require

if TYPE_CHECKING:
    import gymnasium
else:
    gymnasium = require("gymnasium", "gym")

__all__ = ["Record"]


class Record(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Record every episode of a Gymnasium environment, or of a vector environment.

    The fields are `observation`, `next_observation`, `action`, `reward`, `terminated` and
    `truncated`. A dict or tuple space gives fields such as `observation/image` or `action/0`. An
    episode that `reset` or `close` cuts short is kept, with `meta["unfinished"]`.

    Args:
        env: The environment. A vector environment may have any mode of resetting, and gets a
            `gymnasium.vector.VectorWrapper`.
        path: The folder, as for `rollreg.Recorder`.
        info: Keys of each step's `info`, which become the fields `info/<key>`.
        episode_info: Keys of the last step's `info`, which become the episode's metadata.
        dtypes: What to cast some fields to, as in `{"action": "float64"}`. Any other keeps the
            dtype that it first had, and a later value that this would round is refused.
        **options: For `rollreg.Recorder`, such as `fps` and `images`.

    Raises:
        UsageError: A space has no fixed shape, as `Sequence` and `Graph` do not.

    Example:
        >>> import gymnasium
        >>> with Record(gymnasium.make("CartPole-v1", max_episode_steps=2), "runs") as env:
        ...     _ = env.reset(seed=0), env.step(0), env.step(1)
        >>> rr.open("runs")[:]["truncated"].tolist()
        [False, True]
    """

    def __new__(cls, env: Any = None, *arguments: Any, **options: Any) -> Any:
        """Return the kind of wrapper that suits the environment."""
        if isinstance(env, gymnasium.vector.VectorEnv):
            return _RecordVector(env, *arguments, **options)
        return super().__new__(cls)

    def __init__(
        self,
        env: Any,
        path: str | os.PathLike[str],
        *,
        info: Sequence[str] = (),
        episode_info: Sequence[str] = (),
        dtypes: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(env)
        _require_fixed_shapes(env.observation_space, env.action_space)
        self._streams = EpisodeStreams(1, path, info, episode_info, dtypes, options)
        self._resets_itself = env.has_wrapper_attr("autoreset")

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        """Reset the environment, and begin an episode."""
        observation, info = self.env.reset(seed=seed, options=options)
        self._streams.begin(0, _copied(self.observation_space, observation))
        return observation, info

    def step(self, action: Any) -> Any:
        """Step the environment, and record the step. After a last one, the episode is on disk."""
        taken = _copied(self.action_space, action)
        observation, reward, terminated, truncated, info = result = self.env.step(action)
        seen = _copied(self.observation_space, observation)
        with self._streams.stepping():
            if self._resets_itself and self._streams.has_ended(0):
                self._streams.begin(0, seen)
            else:
                self._streams.add(0, taken, seen, reward, terminated, truncated, info)
        return result

    def close(self) -> None:
        """Keep any unfinished episode, and close the environment."""
        try:
            self._streams.close()
        finally:
            super().close()


class _RecordVector(gymnasium.vector.VectorWrapper):
    """`Record` for a vector environment."""

    def __init__(
        self,
        env: Any,
        path: str | os.PathLike[str],
        *,
        info: Sequence[str] = (),
        episode_info: Sequence[str] = (),
        dtypes: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(env)
        _require_fixed_shapes(env.single_observation_space, env.single_action_space)
        self._streams = EpisodeStreams(env.num_envs, path, info, episode_info, dtypes, options)
        # Vector environments of one class may share their metadata, so the attribute comes first.
        mode = getattr(env.unwrapped, "autoreset_mode", env.metadata.get("autoreset_mode"))
        self._mode = getattr(mode, "value", mode) or "NextStep"

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        chosen = (options or {}).get("reset_mask", [True] * self.num_envs)  # `reset` pops it.
        observations, infos = self.env.reset(seed=seed, options=options)
        with self._streams.stepping():
            for number, seen in enumerate(self._each_observation(observations)):
                if chosen[number]:
                    self._streams.begin(number, seen)
        return observations, infos

    def step(self, actions: Any) -> Any:
        each = gymnasium.vector.utils.iterate(self.action_space, actions)
        taken = [_copied(self.single_action_space, action) for action in each]
        observations, rewards, terminated, truncated, infos = result = self.env.step(actions)
        with self._streams.stepping():
            for number, seen in enumerate(self._each_observation(observations)):
                outcome = rewards[number], terminated[number], truncated[number]
                if self._mode == "NextStep" and self._streams.has_ended(number):
                    self._streams.begin(number, seen)  # This step ignored its action, and reset.
                elif self._mode == "SameStep" and any(outcome[1:]):
                    final = _copied(self.single_observation_space, infos["final_obs"][number])
                    info = _info_of(number, infos.get("final_info", {}), self._streams.info_keys)
                    self._streams.add(number, taken[number], final, *outcome, info)
                    self._streams.begin(number, seen)
                else:
                    info = _info_of(number, infos, self._streams.info_keys)
                    self._streams.add(number, taken[number], seen, *outcome, info)
        return result

    def _each_observation(self, observations: Any) -> Iterator[Any]:
        for observation in gymnasium.vector.utils.iterate(self.observation_space, observations):
            yield _copied(self.single_observation_space, observation)

    def close(self, **options: Any) -> None:
        try:
            self._streams.close()
        finally:
            super().close(**options)


def _subspaces(space: Any) -> dict[Any, Any] | None:
    if isinstance(space, gymnasium.spaces.Tuple):
        return dict(enumerate(space.spaces))
    return dict(space.spaces) if isinstance(space, gymnasium.spaces.Dict) else None


def _require_fixed_shapes(*spaces: Any) -> None:
    for space in spaces:
        if (inner := _subspaces(space)) is not None:
            _require_fixed_shapes(*inner.values())
        elif space.shape is None and not isinstance(space, gymnasium.spaces.Text):
            raise UsageError(f"cannot record the space {space}, which has no fixed shape")


def _copied(space: Any, value: Any) -> Any:
    """Return a copy of a value of a space, in which dicts and tuples are nested dicts."""
    if (inner := _subspaces(space)) is not None:
        return {str(key): _copied(subspace, value[key]) for key, subspace in inner.items()}
    if isinstance(value, str):
        return value
    copy = np.array(value)
    if space.dtype.kind == "f" and copy.dtype.kind != "f":  # Whole numbers, as in `step([0])`.
        cast = exactly_as(copy, space.dtype)
        return copy if cast is None else cast
    return copy


def _info_of(number: int, infos: Any, keys: Sequence[str]) -> dict[str, Any]:
    """Return some keys of one environment's info. `infos["_<key>"]` says which have the key."""
    found = {}
    for key in keys:
        if key in infos and (f"_{key}" not in infos or infos[f"_{key}"][number]):
            if isinstance(values := infos[key], dict):
                inner = [name for name in values if name[:1] != "_" or name[1:] not in values]
                found[key] = _info_of(number, values, inner)
            else:
                found[key] = values[number]
    return found
