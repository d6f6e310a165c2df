"""An emulator of Cloud Storage's JSON API on the loopback address, which can be slow or down."""

import asyncio
import base64
import bisect
import contextlib
import datetime
import hashlib
import json
import threading
import time
from typing import NamedTuple

from aiohttp import web

PAGE = 1000


class Stored(NamedTuple):
    content: bytes
    generation: int  # Microseconds, as in the real service.
    metadata: dict
    md5: str


class Bucket:
    """Holds `objects` by "bucket/name", and notes `requests` as (method, name or None).

    Attributes:
        latency: Seconds that are added to each request.
        fault: (method, name) -> None, or a status to fail with, or a float of seconds to take.
        seconds_between_writes: A name that is written again sooner gets status 429.
    """

    def __init__(self, seconds_between_writes=1.0):
        self.objects, self.requests, self.writes = {}, [], []
        self.latency, self.fault = 0.0, lambda *_: None
        self.seconds_between_writes = seconds_between_writes
        self._sorted = []

    def store(self, name, content, metadata=None):
        md5 = base64.b64encode(hashlib.md5(content).digest()).decode()
        self.objects[name] = Stored(content, time.time_ns() // 1000, metadata or {}, md5)
        self._sorted = []

    def store_folder(self, name, folder):
        for file in filter(lambda one: one.is_file(), folder.rglob("*")):
            self.store(f"{name}/{file.relative_to(folder).as_posix()}", file.read_bytes())

    def remove(self, name):
        del self.objects[name]
        self._sorted = []

    def fetched(self, suffix=""):
        return [
            name for method, name in self.requests if method == "READ" and name.endswith(suffix)
        ]

    async def handle(self, request):
        bucket, key, upload = request.match_info["bucket"], request.match_info.get("key"), None
        method = "READ" if request.query.get("alt") == "media" else request.method
        if method == "POST":
            assert request.query["uploadType"] == "multipart"
            body = await request.read()
            _, head, rest = body.split(body[: body.index(b"\n")], 2)
            upload = json.loads(head.partition(b"\n\n")[2])
            key, content = upload["name"], rest.partition(b"\n\n")[2].rpartition(b"\n--")[0]
        name = key and f"{bucket}/{key}"
        self.requests.append((method, name))
        fault = self.fault(method, name or "")
        await asyncio.sleep(self.latency + (fault if isinstance(fault, float) else 0))
        if isinstance(fault, int):
            return failure(fault)
        if not name:
            return self._list(bucket, request.query)
        stored = self.objects.get(name)
        if upload:
            generation = stored.generation if stored else 0
            if int(request.query.get("ifGenerationMatch", generation)) != generation:
                return failure(412)
            if time.time() - generation / 1e6 < self.seconds_between_writes:
                return failure(429)
            self.store(name, content, upload.get("metadata"))
            self.writes.append(name)
        elif not stored:
            return failure(404)
        elif method == "DELETE":
            self.remove(name)
            return web.Response(status=204)
        elif method == "READ":
            return _media(stored, request)
        return web.json_response(self._resource(name))

    def _list(self, bucket, query):
        self._sorted = names = self._sorted or sorted(self.objects)
        prefix, items, folders = f"{bucket}/{query.get('prefix', '')}", [], {}
        page = {"kind": "storage#objects"}
        for row in range(bisect.bisect_left(names, query.get("pageToken", prefix)), len(names)):
            if not (name := names[row]).startswith(prefix):
                break
            end = name.find("/", len(prefix)) if query.get("delimiter") else -1
            folder = name[len(bucket) + 1 : end + 1] if end >= 0 else None
            if folder in folders:
                continue
            if len(items) + len(folders) == min(int(query.get("maxResults", PAGE)), PAGE):
                page["nextPageToken"] = name
                break
            folders.update({folder: None}) if folder else items.append(self._resource(name))
        return web.json_response(page | {"items": items, "prefixes": [*folders]})

    def _resource(self, name):
        stored, (bucket, _, key) = self.objects[name], name.partition("/")
        updated = datetime.datetime.fromtimestamp(stored.generation / 1e6, datetime.UTC)
        return {
            **{"kind": "storage#object", "bucket": bucket, "name": key, "md5Hash": stored.md5},
            **{"size": str(len(stored.content)), "generation": str(stored.generation)},
            "updated": updated.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
            **({"metadata": stored.metadata} if stored.metadata else {}),
        }


def _media(stored, request):
    headers, size = {"x-goog-generation": str(stored.generation)}, len(stored.content)
    if "Range" not in request.headers:
        return web.Response(body=stored.content, headers=headers)
    start, stop, _ = request.http_range.indices(size)
    if start >= size:
        return failure(416)
    headers["Content-Range"] = f"bytes {start}-{stop - 1}/{size}"
    return web.Response(body=stored.content[start:stop], status=206, headers=headers)


def failure(status):
    message = "Anonymous caller has no access." if status == 401 else f"Status {status}."
    return web.json_response({"error": {"code": status, "message": message}}, status=status)


@contextlib.contextmanager
def serving(bucket):
    """Yields the variables that lead every client to the bucket, with no credentials."""
    app, loop = web.Application(client_max_size=2**30), asyncio.new_event_loop()
    for start in ("", "/download", "/upload"):
        for end in ("", "/{key:.+}"):
            app.router.add_route("*", start + "/storage/v1/b/{bucket}/o" + end, bucket.handle)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.TCPSite(runner, "127.0.0.1", 0).start())
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        address = "http://{}:{}".format(*runner.addresses[0])
        yield dict.fromkeys(["STORAGE_EMULATOR_HOST", "CLOUD_STORAGE_EMULATOR_ENDPOINT"], address)
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
