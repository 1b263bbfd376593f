"""Handing batches to TensorFlow."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from rollreg.spec import Batch, Spec
from rollreg.support.extras import require


def tensorflow_dataset(
    start_epoch: Callable[[], Iterator[Batch]], specs: Mapping[str, Spec], batch_size: int | None
) -> Any:
    """Return a `tf.data.Dataset` whose signature has every shape and dtype."""
    tf = require("tensorflow", "tensorflow")
    signature = {
        name: tf.TensorSpec(
            (batch_size, *spec.shape), tf.string if spec.kind == "text" else tf.as_dtype(spec.dtype)
        )
        for name, spec in specs.items()
    }
    options = tf.data.Options()
    # The loader reads ahead itself. If TensorFlow did, a saved state would skip those batches.
    options.experimental_optimization.inject_prefetch = False
    batches = tf.data.Dataset.from_generator(start_epoch, output_signature=signature)
    return batches.with_options(options)
