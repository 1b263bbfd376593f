"""Files on S3, and on the stores that speak its protocol."""

from collections.abc import Sequence
from typing import Any

from rollreg.errors import UsageError
from rollreg.sources.remote.transfers import Transfer
from rollreg.sources.remote.tree import RemoteTree
from rollreg.support.extras import require


class S3Tree(RemoteTree):
    """Buckets, through s3fs. Every request is conditional on the ETag that was listed."""

    login_advice = "Set AWS credentials, or FSSPEC_S3_ANON=true for a public bucket"

    def fetch(self, transfers: Sequence[Transfer]) -> None:
        from rollreg.sources.remote.signed_links import fetch_by_links

        if len(transfers) > 1:
            fetch_by_links(self._client(transfers[0].path)[0], transfers)
        super().fetch([transfer for transfer in transfers if transfer.remaining])

    def _request(self, fs: Any, name: str, transfer: Transfer) -> None:
        from fsspec.asyn import sync

        bucket, key, _ = fs.split_path(name)
        condition = {"IfMatch": transfer.status.version} if transfer.status.version else {}
        wanted = {"Bucket": bucket, "Key": key, "Range": transfer.range_header}
        answer = fs.call_s3("get_object", **wanted, **condition, **fs.req_kw)

        async def receive() -> bytes:
            try:
                transfer.begin(answer.get("ContentRange"), answer.get("ETag"))
                return bytes(await answer["Body"].read())
            finally:
                answer["Body"].close()

        transfer.receive(sync(fs.loop, receive))

    def _connect(self, url: str) -> tuple[Any, str]:
        if self.credentials.user_info:
            raise UsageError(f"an S3 URL cannot hold keys. {self.login_advice}")
        kind = require("s3fs", "s3").S3FileSystem
        return kind(), kind._strip_protocol(url)
