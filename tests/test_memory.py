import numpy as np
import pytest

from streamdbn.native.memory import reserved_zeros


@pytest.mark.parametrize("shape", [0, (3, 0), 5, 200_000, (400_000, 3)])
@pytest.mark.parametrize("dtype", [float, np.dtype([("flag", np.int8), ("time", np.int64)], align=True)])
def test_reserved_zeros_are_an_ordinary_array_of_their_own(shape, dtype):
    reserved_zeros(shape, dtype)[:] = 1
    found = reserved_zeros(shape, dtype)
    np.testing.assert_array_equal(found, np.zeros(shape, dtype), strict=True)
    assert found.flags.carray
