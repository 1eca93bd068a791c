"""Arguments that compiled code takes by one pointer."""

import copy
import gc
import pickle
from typing import NamedTuple

import numba
import numpy as np
import pytest

from streamdbn.native.pinning import Pinned, Pinner, unpinned


class Inner(NamedTuple):
    flag: bool
    grid: np.ndarray


class Outer(NamedTuple):
    count: int
    inner: Inner
    totals: np.ndarray


@numba.njit
def add_up(pinned):
    outer = unpinned(pinned)
    if outer.inner.flag:
        outer.totals[0] += outer.count * outer.inner.grid[1, 2]
    return outer.totals[0]


def new_outer():
    return Outer(10, Inner(True, np.arange(6.0).reshape(2, 3)), np.zeros(1))


def test_compiled_code_reads_and_writes_the_very_arrays_which_only_the_pin_keeps_alive():
    pinned = Pinned(new_outer())
    gc.collect()
    pinned.value.inner.grid[1, 2] = 7
    assert [add_up(pinned), add_up(pinned)] == [70, 140]
    assert pinned.value.totals.tolist() == [140]


def test_a_tuple_is_pinned_again_only_if_a_field_has_been_replaced():
    pinner = Pinner()
    outer = new_outer()
    first = pinner.pin(outer)
    assert pinner.pin(Outer(*outer)) is first
    assert add_up(pinner.pin(outer._replace(totals=np.ones(1)))) == 51
    assert add_up(pinner.pin(outer._replace(inner=outer.inner._replace(flag=False)))) == 0
    assert add_up(first) == 50


def test_a_field_of_another_type_is_not_read_as_the_former():
    pinner = Pinner()
    outer = new_outer()
    assert add_up(pinner.pin(outer)) == 50
    strided = np.arange(12, dtype=np.int32).reshape(3, 4).T
    assert add_up(pinner.pin(outer._replace(inner=Inner(True, strided)))) == 50 + 10 * strided[1, 2]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda pinned: pickle.loads(pickle.dumps(pinned))])
def test_a_copy_has_arrays_of_its_own(duplicate):
    original = Pinned(new_outer())
    other = duplicate(original)
    assert add_up(other) == 50
    assert (original.value.totals[0], other.value.totals[0]) == (0, 50)
