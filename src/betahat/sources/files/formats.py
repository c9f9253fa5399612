"""What a file's name or first bytes say of its format."""

from pathlib import PurePath

FORMATS = {
    "csv": (".csv", ".tsv", ".tab"),
    "json": (".jsonl", ".ndjson"),
    "parquet": (".parquet", ".pq", ".parq"),
    "arrow": (".arrow", ".arrows", ".feather", ".ipc"),
    "sheet": (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"),
    "statistical": (".dta", ".sav", ".zsav", ".por", ".sas7bdat", ".xpt"),
}
UNREAD = (".7z", ".rar", ".tar", ".tgz", ".rds", ".rdata", ".rda", ".pkl", ".orc", ".avro")
_COMPRESSED = (".gz", ".bz2", ".xz", ".zst", ".zstd", ".zip")
_SIGNATURES: dict[str, bytes | tuple[bytes, ...]] = {
    ".parquet": b"PAR1",
    ".arrow": (b"ARROW1", b"\xff\xff\xff\xff"),
    ".xlsx": b"PK\x03\x04",
    ".dta": b"<stata_dta>",
    ".sav": (b"$FL2", b"$FL3"),
    ".jsonl": (b'{"', b'{ "', b'\xef\xbb\xbf{"'),
}


def uncompressed(path: PurePath) -> PurePath:
    """Return a name without the extension of its compression."""
    return path.with_suffix("") if path.suffix.lower() in _COMPRESSED else path


def format_named(path: PurePath) -> str | None:
    """Return the format that a file's extension names."""
    suffix = uncompressed(path).suffix.lower()
    return next((name for name, suffixes in FORMATS.items() if suffix in suffixes), None)


def with_extension(name: PurePath, start: bytes) -> PurePath:
    """Return a name that gives the format: its own, or else one that suits the file's first bytes."""
    if format_named(name):
        return name
    usual = ".jsonl" if name.suffix.lower() == ".json" else ".csv"
    return PurePath(name.name + next((each for each, mark in _SIGNATURES.items() if start.startswith(mark)), usual))


def is_bookkeeping(name: str) -> bool:
    """Tell hidden files, Excel's lock files, and the markers that Spark, Hive and Dask leave among data."""
    markers = ("_SUCCESS", "_metadata", "_common_metadata", "_temporary", "_started", "_committed")
    return name.startswith((".", "~$", *markers))
