"""ROS 2 bags in SQLite."""

import errno
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

import rollreg as rr
from rollreg_rosbag.storage import HEAD_BYTES, PLACE, BagFile, Connection, as_connection


class SqliteFile(BagFile):
    """A ROS 2 `.db3`."""

    def _index(self, file: rr.Source) -> list[Connection]:
        from rosbags.rosbag2.storage_sqlite3 import Sqlite3Reader

        if (log := file.parent / f"{file.name}-wal").exists() and log.size:
            problem = "has messages that are not yet in the bag: open the bag once with sqlite3"
            raise rr.DataError(problem, log)
        # rosbags makes a URI of the path as it is, in which `?`, `#` and `%` have meanings.
        database: Any = Sqlite3Reader(Path(quote(str(file.local_path()))))
        with _sqlite_failures(file):
            database.open()
        with _sqlite_failures(file), closing(database):
            rows = database.dbconn.execute("SELECT timestamp, 0, topic_id, id, 0 FROM messages")
            places = np.fromiter(rows, PLACE)
            topic_ids, places["chunk"] = places["chunk"].copy(), 0
            return [
                as_connection(c, places[topic_ids == c.id], c.ext.serialization_format)
                for c in database.connections
            ]

    def _read(self, file: rr.Source, places: rr.Array, head_only: rr.Array) -> Iterator[memoryview]:
        import apsw

        uri = f"file:{quote(str(file.local_path()))}?immutable=1"
        flags = apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_URI
        with _sqlite_failures(file), closing(apsw.Connection(uri, flags)) as database:
            for row, is_head in zip(places["start"].tolist(), head_only.tolist(), strict=True):
                with database.blob_open("main", "messages", "data", row, False) as blob:
                    message = blob.read(HEAD_BYTES if is_head else -1)
                yield memoryview(message)


@contextmanager
def _sqlite_failures(file: rr.Source) -> Iterator[None]:
    """Raise the system's own error where SQLite hides it, so that it is not taken for bad data."""
    import apsw

    try:
        yield
    except Exception as error:
        cause = error if isinstance(error, apsw.Error) else error.__cause__
        if isinstance(cause, apsw.NoMemError):
            raise MemoryError(f"{file}: {cause}") from error
        if isinstance(cause, apsw.CantOpenError | apsw.IOError):
            file.reader().close()  # This names the cause, such as too many open files.
            raise OSError(errno.EIO, str(cause), str(file)) from error
        raise
