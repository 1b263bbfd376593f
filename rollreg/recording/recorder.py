"""The `Recorder`, which saves rollouts step by step."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Literal

from typing_extensions import Self

from rollreg.codecs.json_values import to_json
from rollreg.errors import OutputError, RollregError, UsageError
from rollreg.formats.format import Format
from rollreg.recording.format import RECORDING
from rollreg.recording.images import ImageOptions
from rollreg.recording.live_steps import Row, StepCopier, flattened, require_same_fields, spec_of
from rollreg.recording.manifest import Settings
from rollreg.recording.segment_writer import StoredField
from rollreg.recording.session import Session
from rollreg.roles.vocabulary import Alignment, twin_of
from rollreg.sources.locating import is_url
from rollreg.spec import Spec
from rollreg.support.values import as_dict, real_number

_BLOCK_BYTES, _BLOCK_STEPS = 1 << 20, 2048  # Steps go to the thread in blocks of at most this.
_BACKLOG_BYTES, _BACKLOG_BLOCKS = 64 << 20, 16

_process_id = os.getpid()  # Asking the system at every step would cost a tenth of `add`.


def _note_fork() -> None:
    global _process_id
    _process_id = os.getpid()


os.register_at_fork(after_in_child=_note_fork)


class Recorder:
    """Record episodes step by step into a folder, which `rollreg.open` reads at any time.

    An episode for which `end_episode` has returned survives a kill, a full disk and a power cut,
    and no reader ever sees a part of one. Several recorders, also in other processes, may share a
    folder. Use each from one thread at a time, and in a `with` block.

    Args:
        path: A local folder that is new, is empty, or holds a recording to add to.
        fps: The steps in a second.
        roles: The role of some fields. The others' are guessed from their names.
        alignment: How a step is to be read: "action" (the default), "final-state" or "arrival".
        meta: Metadata of the whole recording, such as `names` for the names of dimensions.
        images: "jpeg" stores colour cameras as JPEG, which is lossy, and other images as PNG.
            "png" stores all images as PNG. By default they are stored raw.
        quality: For `images="jpeg"`, from 1 to 100. By default 95.

    Raises:
        UsageError: An argument contradicts what the folder was recorded with.
        OutputError: The folder cannot be written, or holds other files.

    Example:
        >>> with rr.Recorder("runs", fps=10) as recorder:
        ...     for position in (0.0, 0.5):
        ...         recorder.add({"state": position, "action": 0.5})
        ...     id = recorder.end_episode({"state": 1.0}, success=True)
        >>> episode = rr.open("runs").episodes[0]
        >>> episode["next_state"].tolist(), episode.meta["success"]
        ([0.5, 1.0], True)
    """

    format: ClassVar[Format] = RECORDING
    """The format of the folder.

    :meta private:
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        fps: float | None = None,
        roles: Mapping[str, str | None] | None = None,
        alignment: Alignment | None = None,
        meta: Mapping[str, Any] | None = None,
        images: Literal["jpeg", "png"] | None = None,
        quality: int | None = None,
    ) -> None:
        if not isinstance(path, str | os.PathLike) or path == "" or is_url(path):
            raise UsageError("a recorder needs the path of a local folder")
        meta = as_dict("meta", meta)
        if fps is not None:
            rate = real_number("fps", fps, 1e-9, 1e9)
            meta["fps"] = int(rate) if rate.is_integer() else rate
        folder = Path(path).expanduser().resolve()
        self._images = ImageOptions(images, quality)
        self._settings = Settings(folder, meta, as_dict("roles", roles), alignment)
        self._owner: int | None = _process_id
        self._session: Session | None = None
        self._block: list[list[Row]] = []
        self._length, self._was_failure_raised = 0, False
        self._finals: set[str] | None = None
        with self._explaining_os_errors():
            self._manifest = self._settings.register()

    @property
    def specs(self) -> Mapping[str, Spec]:
        """The shape and dtype of each of the recording's fields. Its first step sets them."""
        return self._manifest.specs

    def add(self, step: Mapping[str, Any]) -> None:
        """Copy a step, and append it to the current episode. If the disk is behind, this waits.

        Args:
            step: Numbers, arrays, torch tensors and texts by name. A nested dict gives fields
                such as `observation/image`.

        Raises:
            UsageError: Its fields, shapes or dtypes do not fit the earlier steps. The step is left
                out, and the episode goes on.
            OutputError: Earlier steps could not be written. See `discard_episode`.
        """
        if self._owner != _process_id or (session := self._session) is None or session.failure:
            self._require_sound()
            session = self._begin(flattened(step))
        self._block.append(self._copy(step))
        self._length += 1
        if len(self._block) >= self._block_steps:
            session.wait_for_room()
            block, self._block = self._block, []
            session.write(block)

    def end_episode(self, final: Mapping[str, Any] | None = None, **meta: Any) -> str:
        """End the current episode, and return its id once it is safe on disk.

        Args:
            final: The observation after the last step, under the same names as in the steps. Each
                of its fields gets a twin `next_<name>`. Give it for all episodes or for none.
            **meta: The episode's metadata, such as `success=True` or `task="fold the towel"`.

        Raises:
            UsageError: The episode has no steps, `final` does not fit, or some metadata cannot be
                stored. The episode goes on.
            OutputError: The episode could not be written. See `discard_episode`.
        """
        self._require_sound()
        if not self._length:
            raise UsageError("the episode has no steps: call add first")
        to_json(meta)  # Raises for what cannot be stored, while the episode can still go on.
        rows = self._copy.copy_some(flattened({} if final is None else final))
        self._require_usual_finals(list(rows))
        return self._commit(rows, meta)

    def discard_episode(self) -> None:
        """Drop the steps of the current episode. The next `add` begins a new one.

        After a failure to write, the episode is incomplete, and every call raises until this one.
        """
        self._require_open()
        self._block, self._length, self._was_failure_raised = [], 0, False
        if self._session:
            self._session.discard()

    def close(self) -> None:
        """Stop recording. An episode that was not ended is kept, with `meta["unfinished"]`.

        Raises:
            OutputError: That episode could not be written, and no earlier call has said so.
        """
        if self._owner != _process_id:
            return
        try:
            if self._length and not self._was_failure_raised:
                self._commit({}, {"unfinished": True})
        finally:
            self._owner = None
            if self._session:
                self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _begin(self, step: Mapping[str, Any]) -> Session:
        """Settle the fields with the recording by a first step, and start writing."""
        if not step:
            raise UsageError("a step needs at least one field")
        found = {name: spec_of(name, value) for name, value in step.items()}
        with self._explaining_os_errors():
            self._manifest = manifest = self._settings.register(found)
        expected = [n for n in manifest.specs if n in step or not twin_of(manifest.roles.get(n))]
        require_same_fields(step, expected)
        specs = {name: _with_shape(manifest.specs[name], found[name]) for name in expected}
        qualities = self._images.qualities(specs, manifest.roles)
        step_bytes = max(1, sum(spec.nbytes for spec in specs.values()))
        self._block_steps = min(max(1, _BLOCK_BYTES // step_bytes), _BLOCK_STEPS)
        backlog = min(max(2, _BACKLOG_BYTES // step_bytes), _BACKLOG_BLOCKS)
        self._copy = StepCopier(specs, qualities, (backlog + 1) * self._block_steps * len(specs))
        self._copy(step)  # A step that does not fit must not fix the shapes that may vary.
        fields = {
            name: StoredField.of(spec, spec.fixed_shape, as_images=name in qualities)
            for name, spec in specs.items()
        }
        self._session = Session(self._settings.folder, fields, qualities, backlog)
        return self._session

    def _require_usual_finals(self, given: list[str]) -> None:
        """Check that a final observation has the fields that those of the other episodes have."""
        if self._finals is None:
            with self._explaining_os_errors():
                self._manifest = self._settings.register(finals=given)
            others = self._manifest.roles.keys() - self._copy.specs.keys()
            self._finals = {str(twin_of(self._manifest.roles[name])) for name in others}
        if set(given) != self._finals:
            usual = f"has {', '.join(sorted(self._finals))}" if self._finals else "is left out"
            raise UsageError(f"in the episodes of {self._settings.folder}, final= {usual}")

    def _commit(self, final: Mapping[str, Row], meta: Any) -> str:
        assert self._session
        block, self._block, self._length = self._block, [], 0
        id = self._session.commit(block, final, meta)
        self._require_sound()
        return id

    def _require_open(self) -> None:
        if self._owner is None:
            raise UsageError("the recorder is closed")
        if self._owner != _process_id:
            raise UsageError("this recorder belongs to the parent process: make one in each")

    def _require_sound(self) -> None:
        self._require_open()
        if self._session and (failure := self._session.failure):
            self._was_failure_raised = True
            raise OutputError(
                f"cannot write the current episode to {self._settings.folder}: "
                f"{getattr(failure, 'strerror', None) or repr(failure)}. The earlier episodes are "
                "safe. Call discard_episode() to go on"
            ) from failure

    @contextmanager
    def _explaining_os_errors(self) -> Iterator[None]:
        try:
            yield
        except RollregError:
            raise
        except OSError as error:
            raise OutputError(f"cannot write to {self._settings.folder}: {error}") from error


def _with_shape(spec: Spec, step: Spec) -> Spec:
    """Return a spec with a step's shape, since converted episodes may differ in theirs."""
    return replace(spec, shape=step.shape) if spec.admits(step.fixed_shape) else spec
