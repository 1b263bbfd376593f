"""`--scheduler`: running a command's work on a Dask cluster."""

from collections.abc import Iterator
from concurrent.futures import CancelledError, Executor
from contextlib import contextmanager

import click

from rollreg.cli.output import tell
from rollreg.errors import RollregError
from rollreg.support.extras import require

scheduler_option = click.option(
    "--scheduler", metavar="ADDRESS", help="Do the work on the cluster of this Dask scheduler."
)


@contextmanager
def executor_at(address: str | None) -> Iterator[Executor | None]:
    """Yield the executor of the Dask scheduler at an address, or None if there is no address."""
    if address is None:
        yield None
        return
    distributed = require("distributed", "dask")
    try:
        client = distributed.Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise RollregError(f"cannot reach a Dask scheduler at {address}: {error}") from error
    with client:
        if not client.nthreads():
            tell(f"Note: waiting for a worker to join {address}")
        try:
            yield client.get_executor(pure=False)
        except distributed.KilledWorker as error:
            raise RollregError(
                "one task killed several workers, which may have too little memory. "
                "A conversion resumes when you run the same command again"
            ) from error
        except CancelledError as error:
            raise RollregError(f"the Dask scheduler at {address} gave up the work") from error
