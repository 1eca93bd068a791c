import csv

import numpy as np
import pytest

from streamdbn.files.grid import Grid
from streamdbn.files.numbers import Numbers

PIECES = ["1", "2.5", "é", "x y", "", " ", '"', '"a"', '""', '"a,b"', '"a""b"', ",", "\t", "\0"]


@pytest.mark.parametrize("separator", [",", "\t", " "])
def test_a_grid_has_the_cells_that_the_csv_module_finds_or_declines(separator):
    random, taken = np.random.default_rng(0), 0
    for _ in range(4000):
        rows = [
            separator.join("".join(random.choice(PIECES, 1 + (random.random() < 0.1))) for _ in range(3))
            + separator * (random.random() < 0.2)
            for _ in range(2)
        ]
        if grid := Grid.of("\n".join([*rows, ""]).encode(), 2, separator, 3):
            expected = list(csv.reader(rows, delimiter=separator, skipinitialspace=True, strict=True))
            assert [list(row) for row in zip(*map(grid.cells, range(3)), strict=True)] == [row[:3] for row in expected]
            assert all(any(row[:3]) and not any(row[3:]) for row in expected)
            taken += 1
    assert taken > 200


@pytest.mark.parametrize(
    ("style", "lines", "expected"),
    [
        ("point", b"0.1\nnull\n-3e2\n0.30000000000000004", [0.1, np.nan, -300, 0.1 + 0.2]),
        ("comma", b"0,1\n7", [0.1, 7]),
        (None, b"1\n2", [1, 2]),
        (None, b"1.234\n2", None),
        ("point", b"1,234\n2", None),
        ("comma", b"1.234\n2", None),
        ("point", b"1 2\n\t", None),
        ("point", b"1]\n[2", None),
        ("point", b"true\n2", None),
    ],
)
def test_only_numbers_that_need_no_thought_are_read_at_once(style, lines, expected):
    np.testing.assert_equal(Numbers("in.csv", style).floats_in_lines(lines), expected)


def test_equal_cells_share_a_code_and_no_others_do():
    cells = [f"p{number}" for number in np.random.default_rng(0).integers(3000, size=8191)]
    found = Grid.of("\n".join([*cells, ""]).encode(), len(cells), ",", 1).cells(0)
    assert (list(found), found.values) == (cells, list(dict.fromkeys(cells)))
