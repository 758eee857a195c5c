"""Copying a store as it is at one moment, from either database to either."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import apsw

from service.errors import CannotStart
from service.store.destinations import Replacing, filling
from service.store.migrations import columns_of
from service.store.sources import Place, reading

Progress = Callable[[float], None]  # told the share of the rows that is done
_BYTES_A_BATCH, _ROWS_A_BATCH = 2**22, 4096


def _batches(rows: Iterable[tuple[Any, ...]], types: str) -> Iterator[list[tuple[Any, ...]]]:
    sized = [place for place, kind in enumerate(types) if kind != "i"]
    batch, size = [], 0
    for row in rows:
        batch.append(row)
        size += sum(len(row[place] or "") for place in sized)
        if size >= _BYTES_A_BATCH or len(batch) == _ROWS_A_BATCH:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def copy_store(
    origin: Place,
    destination: Place,
    *,
    live: bool = False,
    replacing: Replacing = Replacing.EMPTY,
    progress: Progress = lambda _: None,
) -> dict[str, int]:
    """Returns how many rows each table has. The generated key goes with them."""
    if _same(origin, destination):
        raise CannotStart("The source and the destination are the same store.")
    try:
        with reading(origin, live) as source, filling(destination, source, replacing) as link:
            tables, done = columns_of(source.format), 0
            counts = {t: source.link.rows(f"SELECT count(*) FROM {t}")[0][0] for t in tables}
            # Sessions refer to models.
            for table in sorted(tables, key=lambda name: name != "models"):
                names, types = ", ".join(tables[table]), "".join(tables[table].values())
                insert = f"INSERT INTO {table} ({names}) {{}}"
                # In order of the key, so that a session's rows lie together.
                query = f"SELECT {names} FROM {table} ORDER BY 1"
                with closing(source.link.stream(query)) as rows:
                    for batch in _batches(rows, types):
                        done += link.many(insert, types, list(zip(*batch, strict=True)))
                        progress(done / sum(counts.values()))
            if done != sum(counts.values()):
                raise CannotStart("The source is damaged: its tables and their indexes disagree.")
            if counts.get("drafts"):
                # Those of an upload under way are cleared when the copy is opened.
                query = f"SELECT count(*) FROM {source.link.sessions}"
                counts["sessions"] = source.link.rows(query)[0][0]
            source.confirm()
    except apsw.Error as error:
        raise CannotStart(f"Nothing was copied: {error}.") from None
    return counts


def _same(one: Place, other: Place) -> bool:
    if isinstance(one, Path) and isinstance(other, Path):
        return one.resolve() == other.resolve()
    return one == other
