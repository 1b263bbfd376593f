"""A folder served on loopback as a read-only S3 bucket that takes 20 ms to answer.

It runs in a process of its own, so that it does not share the GIL with what is timed.
"""

import asyncio
import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import parse_qsl, unquote
from xml.sax.saxutils import escape

import pytest

BUCKET, LATENCY = "bench", 0.02
_WRITTEN = "Mon, 05 Jan 2026 10:00:00 GMT", "2026-01-05T10:00:00.000Z"


@contextmanager
def bucket_of(folder):
    """Serve a folder and yield its URL, with S3 clients set to know no other server or keys."""
    command = [sys.executable, "-m", __name__, str(folder)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        subprocess.Popen(command, cwd=Path(__file__).parent.parent, **pipes) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        for name in list(os.environ):
            if re.match(r"AWS_|FSSPEC|.*_PROXY$", name.upper()):
                patch.delenv(name)
        settings = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{int(server.stdout.readline())}",
            "AWS_ACCESS_KEY_ID": "benchmark",
            "AWS_SECRET_ACCESS_KEY": "benchmark",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }
        for name, value in settings.items():
            patch.setenv(name, value)
        yield f"s3://{BUCKET}"


class _Connection(asyncio.Protocol):
    def __init__(self, objects):
        self._objects, self._received = objects, b""

    def connection_made(self, transport):
        self._transport = transport

    def data_received(self, data):
        *requests, self._received = (self._received + data).split(b"\r\n\r\n")
        for request in requests:
            asyncio.get_running_loop().call_later(LATENCY, self._reply, request.decode())

    def _reply(self, request):
        method, target = request.split()[:2]
        path, _, query = target.partition("?")
        key = unquote(path).removeprefix(f"/{BUCKET}").lstrip("/")
        status, headers, body = 200, {}, self._objects.get(key)
        if not key:
            body = self._listing(**dict(parse_qsl(query)))
        elif body is None:
            status, body = 404, b"<Error><Code>NoSuchKey</Code></Error>"
        else:
            headers = {"ETag": f'"{len(body)}"', "Last-Modified": _WRITTEN[0]}
            if wanted := re.search(r"(?im)^range: bytes=(\d+)-(\d*)", request):
                span = range(len(body))[int(wanted[1]) : int(wanted[2] or len(body)) + 1]
                headers["Content-Range"] = f"bytes {span[0]}-{span[-1]}/{len(body)}"
                status, body = 206, body[span.start : span.stop]
        headers["Content-Length"] = len(body)
        lines = [f"HTTP/1.1 {status} -", *(f"{name}: {value}" for name, value in headers.items())]
        head = "\r\n".join([*lines, "", ""]).encode()
        self._transport.write(head if method == "HEAD" else head + body)

    def _listing(self, prefix="", delimiter="", **other_options):
        files, folders = [], set()
        for key, body in self._objects.items():
            if not key.startswith(prefix):
                continue
            if delimiter and (cut := key.find(delimiter, len(prefix))) >= 0:
                folders.add(f"<Prefix>{escape(key[: cut + 1])}</Prefix>")
            else:
                about = {"Key": escape(key), "Size": len(body), "ETag": f'"{len(body)}"'}
                about["LastModified"] = _WRITTEN[1]
                files.append("".join(f"<{tag}>{text}</{tag}>" for tag, text in about.items()))
        entries = [f"<Contents>{file}</Contents>" for file in files]
        entries += [f"<CommonPrefixes>{folder}</CommonPrefixes>" for folder in sorted(folders)]
        count = f"<KeyCount>{len(entries)}</KeyCount>"
        return f"<ListBucketResult>{count}{''.join(entries)}</ListBucketResult>".encode()


async def _serve(folder):
    """Print the port, and answer until the standard input closes."""
    files = (file for file in sorted(folder.rglob("*")) if file.is_file())
    objects = {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}
    loop = asyncio.get_running_loop()
    server = await loop.create_server(lambda: _Connection(objects), "127.0.0.1", 0, backlog=512)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(_serve(Path(sys.argv[1])))
