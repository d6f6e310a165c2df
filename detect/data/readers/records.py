"""Random access to the two kinds of file that TFDS writes, without TensorFlow."""

import struct
import threading
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from detect.errors import UserError

Address = tuple[int, ...]


class TFRecordFile:
    """Each record is its length (8 bytes), a checksum (4), its data and another checksum (4)."""

    def __init__(self, path: Any):
        self.path = path

    def scan(self) -> Iterator[tuple[Address, bytes]]:
        with self.path.open("rb") as file:
            while head := file.read(12):
                start, length = file.tell(), struct.unpack_from("<Q", head.ljust(8))[0]
                if length >= 2**31 or len(data := file.read(length)) < length or not file.read(4):
                    raise UserError(f"{self.path}: truncated or damaged. Prepare the set again.")
                yield (start, length), data

    def read(self, address: Address) -> bytes:
        with self.path.open("rb") as file:
            file.seek(address[0])
            return file.read(address[1])


class ArrayRecordFile:
    def __init__(self, path: Any):
        self.path = path

    def scan(self) -> Iterator[tuple[Address, bytes]]:
        for index in range(_open_array_record(self)[0].num_records()):
            yield (index,), self.read((index,))

    def read(self, address: Address) -> bytes:
        reader, lock = _open_array_record(self)
        try:
            with lock:
                return reader.read(list(address))[0]
        except RuntimeError as error:
            raise UserError(f"{self.path}: damaged ({error}). Prepare the set again.") from None


@lru_cache(128)  # ImageNet has 1,024 shards, more files than a process may keep open.
def _open_array_record(file: ArrayRecordFile) -> tuple[Any, threading.Lock]:
    try:
        from array_record.python.array_record_module import ArrayRecordReader
    except ImportError:
        raise UserError(
            f"{file.path}: reading it needs `pip install array-record`. Where that does not "
            "install, prepare the set as TFRecord."
        ) from None
    reader = ArrayRecordReader(str(file.path), options="readahead_buffer_size:0,max_parallelism:0")
    if not reader.ok():
        raise UserError(f"{file.path}: truncated or damaged. Prepare the set again.")
    return reader, threading.Lock()


RecordFile = TFRecordFile | ArrayRecordFile

FORMATS: dict[str, type[RecordFile]] = {"tfrecord": TFRecordFile, "array_record": ArrayRecordFile}
