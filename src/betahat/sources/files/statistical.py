"""The files of Stata, SPSS and SAS."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from betahat.errors import DataError
from betahat.extras import require
from betahat.messages import Note
from betahat.sources.files.blocks import reading
from betahat.sources.files.loaded import Loaded, whole_if_so
from betahat.sources.files.options import File, file_option
from betahat.sources.files.paths import LocatedFile
from betahat.sources.files.text_types import missing_codes
from betahat.sources.files.time_formats import TimeFormat, counts_periods, time_format
from betahat.sources.label_codes import unnamed
from betahat.sources.numbers import Kind, kind_of
from betahat.sources.spelling import as_text
from betahat.sources.value_labels import ValueLabels


class Statistical(Loaded):
    """A variable keeps its codes. It is a factor if every value that occurs has a label."""

    def __init__(self, file: LocatedFile, options: File) -> None:
        super().__init__(file, options)
        self.suffix = file.path.suffix.lower()[1:]
        meta = self._read(metadataonly=True)[1]
        self.header = [name or "" for name in meta.column_names]
        self._descriptions = {name: text for name, text in meta.column_names_to_labels.items() if text}
        self._kinds: dict[str, Kind] = {}  # where the type does not tell
        self._value_labels: dict[str, ValueLabels] = {}

    @property
    def variable_labels(self) -> Mapping[str, str]:
        return self._descriptions

    def kind(self, column: str) -> Kind:
        dtype = self._series(column).dtype
        return self._kinds.get(column) or kind_of(column, dtype)

    def value_labels(self, column: str) -> ValueLabels:
        return self._value_labels.get(column, {})

    def _read(self, **how: Any) -> tuple[Any, Any]:
        pyreadstat, path = require("pyreadstat", "stats", "Reading a Stata, SPSS or SAS file"), self.file.path
        read = getattr(pyreadstat, "read_" + {"zsav": "sav", "xpt": "xport"}.get(self.suffix, self.suffix))
        if self.options.encoding and self.suffix != "por":
            how["encoding"] = self.options.encoding
        with reading(self.file.shown, pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError, TypeError):
            values, meta = read(str(path), output_format="polars", disable_datetime_conversion=True, **how)
            catalogs = [path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat")]
            if self.suffix == "sas7bdat" and (catalog := next(filter(lambda each: each.exists(), catalogs), None)):
                formats = pyreadstat.read_sas7bcat(str(catalog), output_format="dict")[1].value_labels
                meta.variable_value_labels = {
                    name: formats.get(used, {}) for name, used in meta.variable_to_label.items()
                }
        return values, meta

    def _load(self, column: str) -> pl.Series:
        frame, meta = self._read(usecols=[column])
        values, missing = unnamed(frame[column]), self.options.missing_spellings
        labels = meta.variable_value_labels.get(column, {}) if self.options.value_labels else {}
        blanked = [code for code, label in labels.items() if label in missing]
        if values.dtype == pl.String:
            values = values.set((values.str.strip_chars() == "") | values.is_in([*missing, *map(str, blanked)]), None)
        else:
            labels = {float(code): label for code, label in labels.items() if not isinstance(code, str)}  # not .a to .z
            codes = [*missing_codes(missing), *(code for code in blanked if code in labels)]
            values = values.cast(pl.Float64)
            values = whole_if_so(values.set(values.is_in(pl.Series(codes, dtype=pl.Float64).implode()), None))
            if clock := time_format(self.suffix, display := meta.original_variable_types[column] or ""):
                return self._times(column, clock, values)
            if counts_periods(display) and values.dtype.is_integer():
                self._kinds[column] = "period"
            if values.dtype.is_float() and meta.readstat_variable_types[column] == "float":
                values = values.cast(pl.Float32)
        if labels:
            self._label(column, values, dict(zip(as_text(pl.Series(list(labels))), labels.values(), strict=True)))
        return values

    def _times(self, column: str, clock: TimeFormat, stored: pl.Series) -> pl.Series:
        self._kinds[column] = clock.kind
        try:
            return clock.read(stored)
        except OverflowError:
            raise DataError(
                f"Column {column!r} of {self.file.shown} has the display format of a {clock.kind}, but its numbers "
                "are too large for one. Give it the right format, or mark those values as missing."
            ) from None

    def _label(self, column: str, values: pl.Series, labels: ValueLabels) -> None:
        self._value_labels[column] = labels
        codes = as_text(values.drop_nulls().unique().sort())
        known = codes.filter(codes.is_in(list(labels)))
        if len(known) < len(codes) and len(known):
            self.notes[column] = Note(
                f"Only some values of {column!r} have labels, such as {known[0]} ({labels[known[0]]!r}), "
                "so its codes are used as they are.",
                topic="value_labels",
            )
        elif len(known):
            self._kinds[column] = "category" if values.dtype == pl.String else "labelled"
            self.notes[column] = Note(
                f"{column!r} has value labels, so as a regressor it is a factor. "
                f"For its codes, write I({column}) or use ",
                file_option(value_labels=False),
                ".",
                topic="value_labels",
            )
