"""Object stores on loopback, behind a layer that counts downloads and can spoil them."""

import hashlib
import json
import logging
import os
import posixpath
import re
import threading
from collections import defaultdict
from contextlib import contextmanager
from itertools import count, pairwise
from urllib.parse import urlencode

import pytest
from werkzeug import Request, Response
from werkzeug.serving import make_server

PAGE = 4  # Entries in a page of a listing.


class Server:
    """A subclass defines `answer`, `file_of`, `put`, `refusal`, `url` and `connect`.

    Attributes:
        downloads: For each file, the ranges of it that were sent whole.
        requests: Every request.
        spoil: Given a file and a range, returns "drop", "shift" for a range that starts a byte
            late, an HTTP status, or None to serve it.
        refusal_headers: Are sent with such a status.
    """

    def __init__(self):
        self.reset()

    def reset(self):
        self.downloads, self.requests = defaultdict(list), []
        self.spoil, self.refusal_headers = lambda file, span: None, {}

    def __call__(self, environ, start_response):
        self.requests.append(request := Request(environ))
        response = self.answer(request)
        if (
            request.method == "GET"
            and response.status_code < 300
            and (file := self.file_of(request))
        ):
            body = response.get_data()
            start = request.range.ranges[0][0] if request.range else 0
            spoilt = self.spoil(file, span := range(start, start + len(body)))
            if spoilt == "drop":
                response.response = [body[: len(body) // 2]]  # Content-Length promises more.
            elif spoilt == "shift":
                total = response.content_range.length
                response.headers["Content-Range"] = f"bytes {start + 1}-{span.stop}/{total}"
            elif spoilt:
                response = self.refusal(spoilt)
                response.headers.update(self.refusal_headers)
            else:
                self.downloads[file].append(span)
        return response(environ, start_response)

    @contextmanager
    def running(self):
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        server = make_server("127.0.0.1", 0, self, threaded=True)
        self.address = f"http://127.0.0.1:{server.server_port}"
        (thread := threading.Thread(target=server.serve_forever, args=[0.02])).start()
        try:
            yield
        finally:
            server.shutdown()
            thread.join()

    def upload(self, files):
        """Store these files in a new place, and return its URL."""
        self.place = f"data-{next(_numbers)}"
        for name, content in files.items():
            self.put(name, content)
        self.reset()
        return self.url()


_numbers = count()


class S3(Server):
    """moto, made to page its listings early."""

    def connect(self, patch, folder):
        import boto3
        import s3fs
        from moto.server import create_backend_app

        patch.setenv("AWS_ENDPOINT_URL", self.address)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.setenv("AWS_MAX_ATTEMPTS", "1")
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            patch.setenv(name, "testing")
        for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
            patch.setenv(name, str(folder / "none"))
        patch.setattr(s3fs.S3FileSystem, "retries", 1)
        s3fs.S3FileSystem.clear_instance_cache()
        self._app = create_backend_app("s3")
        self._client = boto3.Session().client("s3")
        for client in (self._client, s3fs.S3FileSystem().s3):
            assert client.meta.endpoint_url == self.address
        self._client.create_bucket(Bucket="lab")

    def answer(self, request):
        if "list-type" in request.args:
            query = urlencode({**request.args.to_dict(), "max-keys": PAGE})
            return Response.from_app(self._app, request.environ | {"QUERY_STRING": query}, True)
        return Response.from_app(self._app, request.environ, buffered=True)

    def refusal(self, status):
        code = {403: "AccessDenied", 404: "NoSuchKey"}.get(status, "Refused")
        return Response(f"<Error><Code>{code}</Code><Message>{code}</Message></Error>", status)

    def file_of(self, request):
        return request.path.partition(f"/lab/{self.place}/")[2]

    def put(self, name, content):
        key = f"{self.place}/{name}"
        self._client.put_object(Bucket="lab", Key=key, Body=content, ACL="public-read")

    def url(self):
        return f"s3://lab/{self.place}"


class Hub(Server):
    """The routes that huggingface_hub uses to list and fetch, for repositories with commits."""

    _API = re.compile(r"/api/datasets/lab/([^/]+)(?:/(revision|tree|paths-info)/([^/]+)/?(.*))?")
    _FILE = re.compile(r"/datasets/lab/([^/]+)/(resolve)/([^/]+)/(.+)")
    lists_recursively = True

    def connect(self, patch, folder):
        from huggingface_hub import HfFileSystem, constants, file_download

        self._repositories = defaultdict(dict)
        patch.setenv("HF_HOME", str(folder))
        patch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        patch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
        patch.setenv("HF_ENDPOINT", self.address)
        # New processes go by those. This one may have read its settings already.
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, self.address)
        patch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        # Before version 1, downloads go by a copy.
        patch.setattr(file_download, "HUGGINGFACE_CO_URL_TEMPLATE", template, raising=False)
        patch.setattr(constants, "ENDPOINT", self.address)
        patch.setattr(constants, "HF_HUB_OFFLINE", False)
        patch.setattr(constants, "HF_HUB_CACHE", str(folder / "hub"))
        patch.setattr(constants, "HF_TOKEN_PATH", str(folder / "token"))
        patch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        patch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        HfFileSystem.clear_instance_cache()  # A kept client has an earlier server's address.

    def answer(self, request):
        found = self._API.fullmatch(request.path) or self._FILE.fullmatch(request.path)
        if not found or found[1] not in self._repositories:
            return _error(401, "RepoNotFound")
        name, route, revision, path = found.groups()
        commits = self._repositories[name]
        commit = next(reversed(commits)) if revision in (None, "main") else revision
        if commit not in commits:
            return _error(404, "RevisionNotFound")
        files = commits[commit]
        if route in (None, "revision"):
            return _json({"id": f"lab/{name}", "sha": commit})
        if route == "resolve":
            if path not in files:
                return self.refusal(404)
            headers = {"ETag": _hash(files[path]), "X-Repo-Commit": commit}
            whole = Response(files[path], headers=headers)
            return whole.make_conditional(request, True, len(files[path]))
        if route == "paths-info":
            return _json([e for e in _entries(files) if e["path"] in request.form.getlist("paths")])
        recursive = self.lists_recursively and request.args.get("recursive", "").lower() == "true"
        entries = [
            entry
            for entry in _entries(files)
            if posixpath.dirname(entry["path"]) == path
            or (recursive and entry["path"].startswith(f"{path}/".lstrip("/")))
        ]
        first = int(request.args.get("cursor", 0))
        page = _json(entries[first : first + PAGE]) if entries else self.refusal(404)
        if first + PAGE < len(entries):
            query = urlencode({**request.args.to_dict(), "cursor": first + PAGE})
            page.headers["Link"] = f'<{request.base_url}?{query}>; rel="next"'
        return page

    def refusal(self, status):
        return _error(status, {403: "GatedRepo", 404: "EntryNotFound"}.get(status, "Refused"))

    def file_of(self, request):
        return (found := self._FILE.fullmatch(request.path)) and found[4]

    def put(self, name, content):
        commits = self._repositories[self.place]
        files = next(reversed(commits.values()), {}) | {name: content}
        commits[_hash(f"{self.place} {len(commits)}".encode())] = files

    def url(self):
        return f"hf://datasets/lab/{self.place}"


class GoogleStorage(Server):
    """The routes of the JSON API that gcsfs reads through."""

    _ROUTE = re.compile(r"(/download)?/storage/v1/b/lab/o(?:/(.+))?")

    def connect(self, patch, folder):
        import gcsfs.core

        self._objects = {}
        patch.setenv("STORAGE_EMULATOR_HOST", self.address)
        patch.setenv("CLOUDSDK_CONFIG", str(folder))
        patch.setenv("NO_GCE_CHECK", "true")
        for name in ("GCE_METADATA_HOST", "GCE_METADATA_IP"):
            patch.setenv(name, self.address.removeprefix("http://"))
        gcsfs.core.GCSFileSystem.clear_instance_cache()

    def answer(self, request):
        if not (found := self._ROUTE.fullmatch(request.path)):
            return self.refusal(404)
        if not (name := found[2]):
            return self._listing(request.args.get("prefix", ""))
        if name not in self._objects:
            return self.refusal(404)
        content = self._objects[name]
        if request.args.get("ifGenerationMatch") not in (None, self._about(name)["generation"]):
            return self.refusal(412)
        if found[1]:
            return Response(content).make_conditional(request, True, len(content))
        return _json(self._about(name))

    def _listing(self, prefix):
        below = [name.removeprefix(prefix) for name in self._objects if name.startswith(prefix)]
        folders = sorted({f"{prefix}{name.split('/')[0]}/" for name in below if "/" in name})
        files = [self._about(prefix + name) for name in below if "/" not in name]
        return _json({"kind": "storage#objects", "prefixes": folders, "items": files})

    def _about(self, name):
        content = self._objects[name]
        version = {"etag": _hash(content), "generation": str(int(_hash(content)[:8], 16))}
        return {"name": name, "size": str(len(content)), **version}

    def refusal(self, status):
        return Response(json.dumps({"error": {"code": status, "message": "Refused"}}), status)

    def file_of(self, request):
        return request.path.partition(f"/download/storage/v1/b/lab/o/{self.place}/")[2]

    def put(self, name, content):
        self._objects[f"{self.place}/{name}"] = content

    def url(self):
        return f"gs://lab/{self.place}"


class Web(Server):
    """A plain web server.

    Attributes:
        validator: What it sends of a file's version: "ETag", "weak", "Last-Modified" or None.
        obeys: Whether it answers 412 to a condition that fails.
        has_ranges: Whether it serves ranges.
        demands: The password and the query that a request needs, if any.
    """

    def connect(self, patch, folder):
        self._files = {}

    def reset(self):
        super().reset()
        self.validator, self.obeys, self.has_ranges, self.demands = "ETag", True, True, None

    def answer(self, request):
        given = request.authorization and request.authorization.password, request.query_string
        if self.demands not in (None, given):
            return self.refusal(403)
        name = self.file_of(request) + request.args.get("id", "")
        if name not in self._files:
            return self.refusal(404)
        content, written = self._files[name]
        response = Response(content)
        if self.validator == "Last-Modified":
            response.last_modified = written
        elif self.validator:
            response.set_etag(_hash(content), weak=self.validator == "weak")
        if self.obeys and (
            (request.if_match and _hash(content) not in request.if_match)
            or (request.if_unmodified_since or response.last_modified) != response.last_modified
        ):
            return self.refusal(412)
        plain = {key: value for key, value in request.environ.items() if "HTTP_IF_" not in key}
        return response.make_conditional(plain, True, len(content)) if self.has_ranges else response

    def refusal(self, status):
        return Response("Refused", status)

    def file_of(self, request):
        return request.path.partition(f"/{self.place}/")[2]

    def put(self, name, content):
        self._files[name] = content, 1_700_000_000 + next(_numbers)

    def url(self):
        return f"{self.address}/{self.place}"


def _hash(content):
    return hashlib.sha1(content).hexdigest()


def _json(value):
    return Response(json.dumps(value), content_type="application/json")


def _error(status, code):
    return Response(code, status, {"X-Error-Code": code})


def _entries(files):
    folders = {name[: slash.start()] for name in files for slash in re.finditer("/", name)}
    return [{"type": "directory", "path": name, "oid": "0" * 40} for name in sorted(folders)] + [
        {"type": "file", "path": name, "size": len(content), "oid": _hash(content)}
        for name, content in files.items()
    ]


def assert_no_byte_came_twice(server):
    assert server.downloads
    for spans in server.downloads.values():
        assert all(a.stop <= b.start for a, b in pairwise(sorted(spans, key=lambda s: s.start)))


@contextmanager
def serving(kind, folder):
    """Run a server, with the clients set to know no other and to send no real credentials."""
    with pytest.MonkeyPatch.context() as patch, (server := kind()).running():
        for name in list(os.environ):
            if re.match(r"AWS_|GOOGLE_|HF_|HUGGING|FSSPEC|.*_PROXY$", name.upper()):
                patch.delenv(name)
        server.connect(patch, folder)
        yield server
