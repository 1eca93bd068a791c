"""A belief's Gaussians as bytes. What is known takes one number, and a Gaussian like the one before it takes none."""

from enum import IntEnum

from streamdbn.arrays import Bytes, Floats, Record, int_fields
from streamdbn.native.jit import inline
from streamdbn.native.varints import get_float, get_varint, put_float, put_varint

# Where one Gaussian is in a belief
GAUSSIAN = int_fields("size", "means", "variances", "links", "runs", "run_count", "previous_means")
NO_PREVIOUS = -1  # for the first of a block


class Form(IntEnum):
    UNCERTAIN = 0  # each node's mean and variance, and its links if neither variance is 0
    KNOWN = 1  # each node's value
    SAME = 2  # known, with the means of the Gaussian before


@inline
def _form_of(gaussian: Record, belief: Floats) -> int:
    same = gaussian.previous_means != NO_PREVIOUS
    for node in range(gaussian.size):
        if belief[gaussian.variances + node]:
            return Form.UNCERTAIN.value
        same = same and belief[gaussian.means + node] == belief[gaussian.previous_means + node]
    return Form.SAME.value if same else Form.KNOWN.value


@inline
def _is_linked(gaussian: Record, belief: Floats, node: int, earlier: int) -> bool:
    return bool(belief[gaussian.variances + node] and belief[gaussian.variances + earlier])


@inline
def _link(gaussian: Record, node: int, earlier: int) -> int:
    return int(gaussian.links + node * (node - 1) // 2 + earlier)


@inline
def pack_gaussian(gaussian: Record, belief: Floats, data: Bytes, at: int) -> int:
    form = _form_of(gaussian, belief)
    at = put_varint(data, at, form)
    for node in range(gaussian.size):
        if form != Form.SAME:
            at = put_float(data, at, belief[gaussian.means + node])
        if form != Form.UNCERTAIN:
            continue
        at = put_float(data, at, belief[gaussian.variances + node])
        for earlier in range(node):
            if _is_linked(gaussian, belief, node, earlier):
                at = put_float(data, at, belief[_link(gaussian, node, earlier)])
    runs = gaussian.run_count
    while runs and not belief[gaussian.runs + runs - 1]:
        runs -= 1
    at = put_varint(data, at, runs)
    for run in range(runs):
        at = put_varint(data, at, int(belief[gaussian.runs + run]))
    return at


@inline
def unpack_gaussian(gaussian: Record, belief: Floats, data: Bytes, at: int) -> tuple[int, bool]:
    """Also says whether the bytes made sense. Runs of wild readings that the model no longer counts are passed over."""
    form, at = get_varint(data, at)
    if not Form.UNCERTAIN <= form <= (Form.KNOWN if gaussian.previous_means == NO_PREVIOUS else Form.SAME):
        return at, False
    for node in range(gaussian.size):
        belief[gaussian.variances + node] = 0.0
        if form == Form.SAME:
            belief[gaussian.means + node] = belief[gaussian.previous_means + node]
        else:
            belief[gaussian.means + node], at = get_float(data, at)
        if form != Form.UNCERTAIN:
            continue
        belief[gaussian.variances + node], at = get_float(data, at)
        for earlier in range(node):
            if _is_linked(gaussian, belief, node, earlier):
                belief[_link(gaussian, node, earlier)], at = get_float(data, at)
    runs, at = get_varint(data, at)
    if not 0 <= runs <= len(data) - at:
        return at, False
    for run in range(max(runs, gaussian.run_count)):
        length = 0
        if run < runs:
            length, at = get_varint(data, at)
        if run < gaussian.run_count:
            belief[gaussian.runs + run] = length
    return at, True
