"""Reads pyAgrum's objects, and through pyAgrum the BIF and HUGIN .net files."""

from pathlib import Path
from typing import Any

import numpy as np

from streamdbn.errors import ModelError, shown
from streamdbn.model.formats.conversion import Conversion
from streamdbn.model.formats.unrolled import FlatNode, fold

SUFFIXES = (".bif", ".net")


def read_agrum_file(path: Path) -> Conversion:
    try:
        import pyagrum  # type: ignore[import-untyped, unused-ignore]
    except ImportError:
        raise ModelError(f"reading {path.suffix} needs pyAgrum. Install it with: pip install pyagrum") from None
    try:
        network = pyagrum.loadBN(str(path))
    except (pyagrum.GumException, SyntaxError, UnicodeError) as cause:
        problem = " ".join(str(cause).split())[:300]
        raise ModelError(f"pyAgrum cannot read it: {problem}. Mend it, or export it again.") from None
    # These readers round to float32. The shortest decimal with that rounding is what the file most likely said.
    nodes = {
        name: node._replace(table=node.table.astype(np.float32).astype(str).astype(float))
        for name, node in _flat_nodes(network).items()
    }
    return fold(path.stem, nodes)


def read_agrum_object(source: Any) -> Conversion:
    network = source.toBN() if type(source).__name__ == "KTBN" else source
    if not any(kind.__name__ == "BayesNet" for kind in type(network).__mro__):
        raise ModelError(
            f"Cannot load a model from {shown(source)}. Pass a path, or a pyAgrum BayesNet or KTBN; "
            "for a mapping, use build_model."
        )
    return fold(network.propertyWithDefault("name", "") or "model", _flat_nodes(network))


def _flat_nodes(network: Any) -> dict[str, FlatNode]:
    """Tables are copied, since pyAgrum frees their memory with the network."""
    nodes = {}
    for number in sorted(network.nodes()):
        variable = network.variable(number)
        table = network.cpt(number)
        *parents, _ = reversed(table.names)
        nodes[variable.name()] = FlatNode(list(variable.labels()), parents, np.array(table.toarray(), float))
    return nodes
