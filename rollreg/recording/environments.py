"""Recording the interleaved episodes of several environments through few recorders."""

from __future__ import annotations

import copy
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rollreg.errors import RollregError, UsageError
from rollreg.recording.live_steps import exactly_as, flattened
from rollreg.recording.recorder import Recorder
from rollreg.spec import as_dtype
from rollreg.support.names import unknown_name
from rollreg.support.values import as_dict

_HELD_BYTES = 4 << 20


@dataclass
class _Stream:
    """The current episode of one environment.

    Attributes:
        observation: The latest one, from which the next action is taken, as a step has it.
        held: The steps that no recorder has been given yet.
        held_bytes: About how large those are.
        recorder: Has the earlier steps, if there are any.
    """

    observation: Mapping[str, Any]
    held: list[dict[str, Any]] = field(default_factory=list)
    held_bytes: int = 0
    recorder: Recorder | None = None


class EpisodeStreams:
    """The episodes of `count` environments, of which each has at most one under way.

    A recorder has a thread and open files, and writes one episode at a time. So among several
    environments, an episode is held in memory until it ends or grows large, and only then takes
    a recorder. The other arguments are those of `rollreg.gym.Record`.

    Attributes:
        info_keys: All the keys of `info` that are recorded.
    """

    def __init__(
        self,
        count: int,
        path: str | os.PathLike[str],
        info: Sequence[str],
        episode_info: Sequence[str],
        dtypes: Mapping[str, Any] | None,
        options: Mapping[str, Any],
    ) -> None:
        self._info, self._episode_info = (
            [keys] if isinstance(keys, str) else list(keys) for keys in (info, episode_info)
        )
        self.info_keys = [*self._info, *self._episode_info]
        self._chosen = {name: as_dtype(dtype) for name, dtype in as_dict("dtypes", dtypes).items()}
        self._recorders = ExitStack()
        self._idle = [self._recorders.enter_context(Recorder(path, **options))]
        self._path, self._options = os.path.abspath(os.path.expanduser(path)), options
        self._streams: dict[int, _Stream] = {}
        self._ended: set[int] = set()
        self._held_limit = _HELD_BYTES if count > 1 else 0
        self._dtypes = {name: spec.dtype for name, spec in self._idle[0].specs.items()}

    def has_ended(self, number: int) -> bool:
        """Return whether an environment's last step ended an episode."""
        return number in self._ended

    def begin(self, number: int, observation: Any) -> None:
        """Begin an environment's next episode. One that is under way is kept as unfinished."""
        self._end(number, {"unfinished": True})
        self._ended.discard(number)
        self._streams[number] = _Stream(self._in_usual_dtypes({"observation": observation}))

    def add(
        self,
        number: int,
        action: Any,
        observation: Any,
        reward: Any,
        terminated: Any,
        truncated: Any,
        info: Mapping[str, Any],
    ) -> None:
        """Record an action and what followed it. The action and the observation are copies."""
        if (stream := self._streams.get(number)) is None:
            raise UsageError("no episode is being recorded: call reset() before step()")
        if lacking := [key for key in self._info if key not in info]:
            raise UsageError(
                f"this step's info has no {lacking[0]!r}. For a key that only an episode's last "
                "step has, use episode_info="
            )
        outcome = {
            "action": action,
            "reward": np.array(reward, np.float64),
            "terminated": bool(terminated),
            "truncated": bool(truncated),
            "info": {key: copy.deepcopy(info[key]) for key in self._info},
        }
        step = {**stream.observation, **self._in_usual_dtypes(outcome)}
        following = self._in_usual_dtypes({"observation": observation})
        if unknown := self._chosen.keys() - step.keys():
            raise unknown_name("field in dtypes", min(unknown), step)
        stream.held.append(step)
        stream.held_bytes += sum(getattr(value, "nbytes", 0) + 128 for value in step.values())
        if stream.recorder or stream.held_bytes > self._held_limit:
            self._write_held(stream)
        stream.observation = following
        if terminated or truncated:
            self._end(number, {key: info[key] for key in self._episode_info if key in info})
            self._ended.add(number)

    @contextmanager
    def stepping(self) -> Iterator[None]:
        """If recording a step fails, end all episodes, since each would otherwise have a gap."""
        try:
            yield
        except BaseException:
            self._ended.clear()
            for number in list(self._streams):
                with suppress(RollregError):  # The first error is the one to report.
                    self._end(number, {"unfinished": True})
            raise

    def close(self) -> None:
        """Keep the episodes that are under way as unfinished, and close the recorders."""
        with self._recorders, self.stepping():
            for number in list(self._streams):
                self._end(number, {"unfinished": True})

    def _in_usual_dtypes(self, step: Mapping[str, Any]) -> dict[str, Any]:
        """Flatten a step, and give each number the dtype that its field was given or first had.

        A policy's actions and random ones often differ in precision, and the dtype of a vector
        environment's info is that of whichever environment comes first.
        """
        flat = flattened(step)
        for name, value in flat.items():
            if name in self._chosen:
                flat[name] = np.asarray(value).astype(self._chosen[name])
            elif isinstance(value, np.ndarray | np.number) and value.dtype.kind in "iuf":
                usual = self._dtypes.setdefault(name, value.dtype)
                if usual != value.dtype and not usual.hasobject:
                    flat[name] = exactly_as(np.asarray(value), usual)
                if flat[name] is None:
                    raise UsageError(
                        f"{name!r} is {value.dtype}, and would be rounded to the {usual} of the "
                        f"earlier steps. Pass dtypes={{{name!r}: '{value.dtype}'}} for a new "
                        f"recording, or dtypes={{{name!r}: '{usual}'}} to round it"
                    )
        return flat

    def _write_held(self, stream: _Stream) -> Recorder:
        if stream.recorder is None:
            if not self._idle:
                self._idle.append(
                    self._recorders.enter_context(Recorder(self._path, **self._options))
                )
            stream.recorder = self._idle.pop()
        held, stream.held, stream.held_bytes = stream.held, [], 0
        latest = stream.observation
        for step in held:
            # If the step is refused, its observation is the final one of those before it.
            stream.observation = {k: v for k, v in step.items() if k.startswith("observation")}
            stream.recorder.add(step)
        stream.observation = latest
        return stream.recorder

    def _end(self, number: int, meta: Mapping[str, Any]) -> None:
        stream = self._streams.pop(number, None)
        if stream is None or not (stream.held or stream.recorder):
            return
        final = stream.observation
        try:
            self._write_held(stream).end_episode(final, **meta)
        except BaseException:
            if stream.recorder:
                stream.recorder.discard_episode()
            raise
        finally:
            if stream.recorder:
                self._idle.append(stream.recorder)
