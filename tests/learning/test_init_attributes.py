"""What `init` makes of a table of attributes."""

import numpy as np
import pytest

from streamdbn.files.attributes import AttributeTable
from streamdbn.files.side_tables import SideTable
from streamdbn.learning.history.histories import Histories
from streamdbn.learning.select.components_factors import attribute_factors


def factors_of(tmp_path, header, rows):
    entities = [f"p{k}" for k in range(len(rows))]
    lines = [f"entity,{header}", *map(",".join, zip(entities, rows, strict=True))]
    (tmp_path / "a.csv").write_text("\n".join(lines))
    zeros = np.zeros(len(rows), int)
    histories = Histories(entities, np.arange(len(rows) + 1), zeros, {}, {}, zeros)
    return list(attribute_factors(AttributeTable(SideTable(tmp_path / "a.csv"), None), histories, taken=()))


@pytest.mark.parametrize("cell", ["#DIV/0!", "about 7", "inf", "n/a"])
def test_one_bad_cell_does_not_cost_a_column_of_numbers(tmp_path, cell):
    ((factor, states),) = factors_of(tmp_path, "age", [cell, *"12345678"])
    assert factor.edge == 5
    np.testing.assert_array_equal(states, [np.nan, 0, 0, 0, 0, 1, 1, 1, 1])


def test_a_few_codes_stay_states_though_most_are_numbers(tmp_path):
    ((factor, _),) = factors_of(tmp_path, "line", ["1", "1", "2", "2", "A"])
    assert factor.states == ("1", "2", "A")


def test_columns_whose_names_differ_only_in_marks_stay_apart(tmp_path):
    found = factors_of(tmp_path, "size (+),size (-)", ["A,B", "B,A"])
    assert [factor.name for factor, _ in found] == ["size", "size_"]
