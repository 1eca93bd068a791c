"""Works out from a descriptor how its rows are laid out."""

import math

import numpy as np

from streamdbn.arrays import Records
from streamdbn.compiler.dummies import SUFFIX
from streamdbn.tape.belief import BlockShape, lay_out_belief
from streamdbn.tracking.continuous.places import gaussian_places
from streamdbn.tracking.stored.checkpoints import CheckpointFormat
from streamdbn.tracking.stored.descriptor import Descriptor
from streamdbn.tracking.stored.gaussians import GAUSSIAN, NO_PREVIOUS
from streamdbn.tracking.stored.rows import RowFormat
from streamdbn.tracking.stored.slices import NO_COLUMN, SliceFormat
from streamdbn.tracking.window.slicing import Slicing


def checkpoint_format(descriptor: Descriptor) -> CheckpointFormat:
    sizes = {variable.name: len(variable.states) for variable in descriptor.variables}
    sizes |= {dummy.child + SUFFIX: max(dummy.classes) + 1 for dummy in descriptor.sectioning.dummies}
    cells = [
        sum(math.prod(sizes[node.name] for node in linkage.nodes) for linkage in linkages)
        for linkages in descriptor.linkages
    ]
    regimes = sum(variable.regime for variable in descriptor.variables)
    features = [variable.feature for variable in descriptor.variables if variable.feature]
    covariates = sum(variable.covariate for variable in descriptor.variables)
    ages = range(max((len(block.given) for block in descriptor.blocks), default=1))
    counts = [
        [math.prod(sizes[node.name] for node in block.given_after(age)) for age in ages] for block in descriptor.blocks
    ]
    shapes = [
        BlockShape(max(own), len(block.carried), block.runs)
        for block, own in zip(descriptor.blocks, counts, strict=True)
    ]
    belief = lay_out_belief(max(cells), regimes, features, covariates, shapes)
    places = gaussian_places(belief, shapes)
    gaussians = []
    in_use = []
    for k in sorted(range(len(shapes)), key=lambda k: descriptor.blocks[k].carried):
        previous = NO_PREVIOUS
        for index, place in enumerate(places[k] if shapes[k].size else ()):
            gaussians.append((shapes[k].size, *place, shapes[k].runs, previous))
            in_use.append([index < count for count in counts[k]])
            previous = place.means
    by_age = np.array(in_use, np.int64).reshape(len(gaussians), len(ages)).T.copy()
    return CheckpointFormat(belief, np.array(cells, np.int64), np.array(gaussians, GAUSSIAN), by_age)


def row_format(descriptor: Descriptor, slicing: Slicing, names: list[str], sections: Records) -> RowFormat:
    """`names` are those of the evidence columns. Readings of other variables are passed over."""
    ids = {variable.name: number for number, variable in enumerate(descriptor.variables)}
    columns = {name: column for column, name in enumerate(names)}
    slices = SliceFormat(
        slicing,
        ids=np.array([ids[name] for name in names], np.int64),
        columns=np.array([columns.get(name, NO_COLUMN) for name in ids], np.int64),
        stored_states=np.array([len(variable.states) for variable in descriptor.variables], np.int64),
    )
    return RowFormat(checkpoint_format(descriptor), slices, sections)
