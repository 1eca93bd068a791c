"""A belief: all that one slice hands on to the next, as a list of named parts that lie end to end in one row of floats.

| Part          | Holds                                                    | Across a gap                   |
|---------------|----------------------------------------------------------|--------------------------------|
| `tables`      | Each linkage's cells: mantissas, then exponents          | Advanced, by `inference.gaps`  |
| `regimes`     | Each regime's state, in order of name                    | Held, or read off the schedule |
| `features`    | Each feature's memory, in order of name                  | Unchanged                      |
| `covariates`  | Each covariate's value, in order of name                 | Held                           |
| `approximate` | 1 once a Gaussian block has been inexact in this history | Set if the gap is inexact      |
| `moments`     | Each Gaussian's means, variances and runs                | Advanced, by `inference.gaps`  |
| `links`       | Each Gaussian's links, as `tape.gaussian.packed` says    | Advanced with the moments      |

`tracking.stored.checkpoints` has each part's codec.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from streamdbn.compiler.gaussian_blocks import GaussianBlock
from streamdbn.compiler.queries import link_count
from streamdbn.compiler.template import Template
from streamdbn.model.network import Feature
from streamdbn.tape.feature_operations import stages


class Part(NamedTuple):
    start: int
    width: int


class BeliefLayout(NamedTuple):
    tables: Part
    regimes: Part
    features: Part
    covariates: Part
    approximate: Part
    moments: Part
    links: Part
    cells: int  # of the tables, and so how far a cell's exponent lies after its mantissa
    width: int


class BlockShape(NamedTuple):
    gaussians: int
    size: int  # the nodes of each
    runs: int  # of wild readings

    @property
    def moments_each(self) -> int:
        return 2 * self.size + self.runs

    @property
    def links_each(self) -> int:
        return link_count(self.size)


class BlockPlace(NamedTuple):
    """A block's shape, and where its first Gaussian lies in a belief."""

    block: GaussianBlock
    gaussians: int
    size: int
    runs: int
    moments: int
    links: int


def lay_out_belief(
    cells: int, regimes: int, features: Iterable[Feature], covariates: int = 0, shapes: Sequence[BlockShape] = ()
) -> BeliefLayout:
    widths = {
        "tables": 2 * cells,
        "regimes": regimes,
        "features": sum(stage.memory for feature in features for stage in stages(feature)),
        "covariates": covariates,
        "approximate": 1 if shapes else 0,
        "moments": sum(shape.gaussians * shape.moments_each for shape in shapes),
        "links": sum(shape.gaussians * shape.links_each for shape in shapes),
    }
    parts = {}
    end = 0
    for name, width in widths.items():
        parts[name] = Part(end, width)
        end += width
    return BeliefLayout(**parts, cells=cells, width=end)


def block_shapes(template: Template) -> list[BlockShape]:
    return [BlockShape(template.gaussians(block), len(block.carried), block.runs) for block in template.blocks]


def belief_layout(template: Template) -> BeliefLayout:
    model = template.model
    features = [variable.feature for variable in model.variables.values() if variable.feature]
    return lay_out_belief(
        template.belief_cells, len(model.regimes), features, len(model.covariates), block_shapes(template)
    )


def belief_places(template: Template) -> list[BlockPlace]:
    layout = belief_layout(template)
    moments = layout.moments.start
    links = layout.links.start
    places = []
    for block, shape in zip(template.blocks, block_shapes(template), strict=True):
        places.append(BlockPlace(block, *shape, moments, links))
        moments += shape.gaussians * shape.moments_each
        links += shape.gaussians * shape.links_each
    return places
