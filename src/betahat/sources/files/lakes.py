"""Tables whose log says which of their files hold rows. The others are old versions, or were never committed."""

import os
from collections.abc import Iterable
from pathlib import Path

from betahat.errors import DataError
from betahat.messages import Message


def refuse_logged_tables(folders: Iterable[tuple[Path, str]]) -> None:
    """Refuse the folders of a Delta, Iceberg, Hudi or Spark streaming table. Each comes with a name to show."""
    seen: set[Path] = set()
    for folder, shown in dict(folders).items():
        for root in (real := Path(os.path.realpath(folder)), *real.parents):
            if root in seen:
                break
            seen.add(root)
            if found := _reader(root, holds_data=real == root or real.relative_to(root).parts[0] == "data"):
                kind, call = found
                raise DataError(
                    f"{shown} belongs to {kind} table, whose files may hold deleted rows and old versions. ",
                    Message(f"Pass {call} as the data.", shell=f"Export its rows to Parquet from {call}."),
                )


def _reader(root: Path, holds_data: bool) -> tuple[str, str] | None:
    if os.path.isdir(root / "_delta_log"):
        return "a Delta", f"polars.scan_delta({str(root)!r})"
    if holds_data and os.path.isdir(root / "metadata") and (versions := list(root.glob("metadata/*.metadata.json"))):
        latest = max(versions, key=lambda path: (len(path.name.partition("-")[0]), path.name))  # v9, then v10
        return "an Iceberg", f"polars.scan_iceberg({str(latest)!r})"
    if os.path.isdir(root / ".hoodie"):
        return "a Hudi", f"spark.read.format('hudi').load({str(root)!r}).toPandas()"
    if os.path.isdir(root / "_spark_metadata"):
        return "a Spark streaming", f"spark.read.load({str(root)!r}).toPandas()"
    return None
