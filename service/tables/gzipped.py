"""Gzip is measured before it is unpacked, so that a bomb takes no memory.

zlib-ng gets through the long runs of a bomb many times sooner than zlib.
"""

import io
from collections.abc import Iterator
from contextlib import contextmanager

from zlib_ng import gzip_ng, zlib_ng

from service.errors import Invalid
from service.settings import Settings
from service.tables.table import check_bytes

GZIP = b"\x1f\x8b"
_PIECE = 2**18


@contextmanager
def _opened(body: bytes | memoryview) -> Iterator[io.BufferedIOBase]:
    try:
        with gzip_ng.GzipFile(fileobj=io.BytesIO(body)) as file:  # type: ignore[no-untyped-call]
            yield file
    except (OSError, EOFError, zlib_ng.error) as error:  # type: ignore[misc]
        raise Invalid(f"The body is damaged gzip: {error}. Send it again.") from None


def unpacked_size(body: bytes | memoryview, settings: Settings) -> int:
    size, scratch = 0, bytearray(_PIECE)
    with _opened(body) as file:
        while count := file.readinto(scratch):
            check_bytes(size := size + count, settings)
    return size


def unpacked_within(body: bytes | memoryview, most: int) -> bytes | None:
    """None if there is more, or if finding that out could take long."""
    if len(body) > most // 8:
        return None
    with _opened(body) as file:
        return text if len(text := file.read(most + 1)) <= most else None


def unpack(body: bytes | memoryview, size: int) -> bytes:
    with _opened(body) as file:
        return file.read(size)
