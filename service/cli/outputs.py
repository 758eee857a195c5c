"""Where results go. A file is replaced wholly, and only once all the command's work is done."""

import os
import secrets
import shutil
import stat
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from itertools import combinations
from pathlib import Path
from typing import IO, Any

import orjson
from zlib_ng import zlib_ng

from service.cli.process import Misuse
from service.errors import CannotStart

# These name a file that is already open, which must stay the one that is written.
_OPEN_FILES = ("/dev/fd/", "/dev/stdout", "/dev/stderr", "/proc/")
_GZIP_BITS = 31


def json_text(value: Any) -> list[bytes]:
    """Indented, even inside fragments."""
    return [orjson.dumps(orjson.loads(orjson.dumps(value)), option=orjson.OPT_INDENT_2), b"\n"]


def _gzipped(pieces: Iterable[bytes]) -> Iterator[bytes]:
    packer = zlib_ng.compressobj(wbits=_GZIP_BITS)
    yield from map(packer.compress, pieces)
    yield packer.flush()


def _is_stdout(path: Path) -> bool:
    with suppress(OSError, AttributeError):
        return os.path.samestat(path.stat(), os.fstat(sys.stdout.fileno()))
    return False


class Output:
    """Standard output, a pipe or a device is written directly. A file has a draft beside it."""

    def __init__(self, name: str) -> None:
        self.name, self._path = name, Path(name)
        if name == "-" and sys.stdout is None:
            raise CannotStart("Standard output is closed.")
        self._standard = name == "-" or _is_stdout(self._path)
        self._draft: Path | None = None

    @property
    def streamed(self) -> bool:
        return self._draft is None

    @property
    def on_screen(self) -> bool:
        return self._standard and sys.stdout.isatty()

    @contextmanager
    def _failing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            name = "standard output" if self.name == "-" else self.name
            raise CannotStart(f"Cannot write {name}: {error.strerror}.") from None

    def prepare(self) -> None:
        """Refuse now what would fail after the work."""
        if self._standard:
            return
        with self._failing():
            mode = None
            with suppress(FileNotFoundError):
                mode = self._path.stat().st_mode
            if self.name.endswith(os.sep) or stat.S_ISDIR(mode or 0):
                raise CannotStart(f"{self.name} is a folder. Name a file in it.")
            if mode is not None and not os.access(self._path, os.W_OK):
                raise CannotStart(f"Cannot write {self.name}: it is read-only.")
            if mode is None or (stat.S_ISREG(mode) and not self.name.startswith(_OPEN_FILES)):
                self._path = self._path.resolve()
                self._draft = self._path.with_name(f".estimand-{secrets.token_hex(6)}.partial")
                self._draft.touch(exist_ok=False)
                if mode is not None:
                    shutil.copymode(self._path, self._draft)

    def _opened(self) -> AbstractContextManager[IO[bytes]]:
        if self._standard:
            return nullcontext(sys.stdout.buffer)
        return (self._draft or self._path).open("ab")

    def write(self, pieces: Iterable[bytes]) -> None:
        """Once. A reader that has had enough, as `head` does, is no failure."""
        with self._failing(), suppress(BrokenPipeError), self._opened() as file:
            try:
                file.writelines(_gzipped(pieces) if self.name.lower().endswith(".gz") else pieces)
                file.flush()
            except OSError:
                # What is still buffered would fail again as the file closes.
                with Path(os.devnull).open("wb") as nowhere:
                    os.dup2(nowhere.fileno(), file.fileno())
                raise
            if self._draft is not None:
                os.fsync(file.fileno())

    def keep(self) -> None:
        if self._draft is not None:
            with self._failing():
                self._draft.replace(self._path)

    def discard(self) -> None:
        if self._draft is not None:
            with suppress(OSError):
                self._draft.unlink()


def check_apart(files: Mapping[str, str | None], reason: str = "") -> None:
    """Files go by the argument that names them."""
    named = {key: os.path.realpath(name) for key, name in files.items() if name is not None}
    for one, other in combinations(named, 2):
        if named[one] == named[other] != os.devnull:
            place = "standard output" if files[one] == "-" else files[one]
            raise Misuse(f"{one} and {other} are both {place}{reason}")


@contextmanager
def written(*given: Output | None) -> Iterator[None]:
    outputs = list(filter(None, given))
    try:
        for output in outputs:
            output.prepare()
        yield
        for output in outputs:
            output.keep()
    finally:
        for output in outputs:
            output.discard()
