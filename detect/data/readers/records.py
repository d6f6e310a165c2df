"""Random access to the two kinds of file that TFDS writes, without TensorFlow."""

import struct
import threading
from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import IO, Any, NamedTuple

from detect.common import gcs
from detect.errors import UserError

Address = tuple[int, ...]

SCAN_BYTES = 2**24


class TFRecordFile(NamedTuple):
    """Each record is its length (8 bytes), a checksum (4), its data and another checksum (4)."""

    path: str
    remote: gcs.Object | None

    def scan(self) -> Iterator[tuple[Address, bytes]]:
        with self._open() as file:
            while head := file.read(12):
                start, length = file.tell(), struct.unpack_from("<Q", head.ljust(8))[0]
                if length >= 2**31 or len(data := file.read(length)) < length or not file.read(4):
                    raise UserError(f"{self.path}: truncated or damaged. Prepare the set again.")
                yield (start, length), data

    def read(self, address: Address) -> bytes:
        if self.remote:
            return self.remote.read_bytes(address[0], sum(address))
        with self._open() as file:
            file.seek(address[0])
            return file.read(address[1])

    def _open(self) -> IO[bytes]:
        return self.remote.open(SCAN_BYTES) if self.remote else Path(self.path).open("rb")


class ArrayRecordFile(NamedTuple):
    """Its library reads a bucket by itself."""

    path: str
    remote: gcs.Object | None

    def scan(self) -> Iterator[tuple[Address, bytes]]:
        count = self._using(lambda reader: reader.num_records())
        for start in range(0, count, 64):
            indices = range(start, min(start + 64, count))
            yield from zip(zip(indices), self._read(list(indices)), strict=True)

    def read(self, address: Address) -> bytes:
        return self._read(list(address))[0]

    def _read(self, indices: list[int]) -> list[bytes]:
        return self._using(lambda reader: reader.read(indices))

    def _using[T](self, call: Callable[[Any], T], tries: int = 2) -> T:
        try:
            reader, lock = _open_array_record(self.path)
            with lock:
                return call(reader)
        except RuntimeError as error:
            if not self.remote or tries == 1:
                raise UserError(f"{self.path}: damaged ({error}). Prepare the set again.") from None
        # That library's errors do not tell damage from an outage. Our own client waits for its end.
        self.remote.read_bytes(0, 1)
        _open_array_record.cache_clear()
        return self._using(call, tries - 1)


@lru_cache(128)  # ImageNet has 1,024 shards, more files than a process may keep open.
def _open_array_record(path: str) -> tuple[Any, threading.Lock]:
    try:
        from array_record.python.array_record_module import ArrayRecordReader
    except ImportError:
        raise UserError(
            f"{path}: reading it needs `pip install array-record`. Where that does not "
            "install, prepare the set as TFRecord."
        ) from None
    reader = ArrayRecordReader(path, options="readahead_buffer_size:0,max_parallelism:0")
    if not reader.ok():
        raise RuntimeError("it cannot be opened")
    return reader, threading.Lock()


RecordFile = TFRecordFile | ArrayRecordFile

FORMATS: dict[str, type[RecordFile]] = {"tfrecord": TFRecordFile, "array_record": ArrayRecordFile}
