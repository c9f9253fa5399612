"""The bits say of any text what a regular expression says."""

import re

import numpy as np
import pytest

from betahat.sources.files.regular_text import regular_records


def expected(text, width):
    field = rb'(?:"(?:[^"]|"")*+"|[^",\r\n]*+)'
    whole = re.match(rb"(?:%s(?:,%s){%d}\r?\n)*+" % (field, field, width - 1), text)[0]
    is_open = re.fullmatch(rb'(?:%s,)*+"(?:[^"]|"")*+' % field, text[len(whole) :])
    is_regular = (whole == text or is_open) and not re.search(rb"\r(?!\n)", text)
    return (len(whole), whole.count(b"\n")) if is_regular else (0, 0)


@pytest.mark.parametrize("seed", range(5))
def test_random_tables_with_a_byte_changed(seed):
    rng, regular = np.random.default_rng(seed), 0
    fields = [
        b"",
        b"1.5",
        b"a b",
        b'""',
        b'"x,y"',
        b'"a""b"',
        b'"two\nlines"',
        "é".encode() * 40,
        b'"' + b"," * 70 + b'"',
    ]
    for _ in range(600):
        width, end = rng.integers(1, 5), [b"\n", b"\r\n"][rng.integers(2)]
        rows = (
            b",".join(fields[k] for k in rng.integers(len(fields), size=width)) + end for _ in range(rng.integers(1, 9))
        )
        text = bytearray(b"".join(rows))
        if rng.random() < 0.7:
            text[rng.integers(len(text))] = rng.choice(list(b'",\r\nx'))
        text = bytes(text).removesuffix(b"\n") + b"\n"
        found = regular_records(text, ",", width)
        assert found == expected(text, width), text
        regular += found[0] > 0
    assert 150 < regular < 550
