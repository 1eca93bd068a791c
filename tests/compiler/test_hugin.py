"""The thrifty plan against plain Hugin propagation, with division, on the very same tree."""

import numpy as np
import pytest

import streamdbn
from streamdbn.compiler import Inference, compile_template
from streamdbn.compiler.plan import Planner
from streamdbn.model import Node
from streamdbn.tape.lowering import Lowering
from streamdbn.tape.operations import EVIDENCE
from streamdbn.tape.program import link, new_pool, run_once
from tests.support import models


def onto(table, scope, other):
    """Sums or broadcasts a table to another scope."""
    labels = {node: k for k, node in enumerate(dict.fromkeys([*scope, *other]))}
    summed = np.einsum(table, [labels[node] for node in scope], [labels[node] for node in other if node in scope])
    return np.expand_dims(summed, [k for k, node in enumerate(other) if node not in scope])


def hugin(tree, factors):
    potentials = [np.ones([tree.sizes[node] for node in clique]) for clique in tree.cliques]
    for scope, table in factors:
        home = max(k for k, clique in enumerate(tree.cliques) if set(scope) <= set(clique))
        potentials[home] *= onto(table, scope, tree.cliques[home])
    edges, separators = list(enumerate(tree.parents))[1:], {}
    for source, target in [*edges[::-1], *((parent, child) for child, parent in edges)]:
        separator = [node for node in tree.cliques[source] if node in tree.cliques[target]]
        new, old = onto(potentials[source], tree.cliques[source], separator), separators.get((target, source), 1.0)
        potentials[target] *= onto(new / np.where(old == 0, 1, old), separator, tree.cliques[target])
        separators[source, target] = new
    return [potential / potential.sum() for potential in potentials]


@pytest.mark.parametrize("seed", range(12))
def test_clique_beliefs_equal_hugins(seed):
    model, random = streamdbn.build_model(models.random_model(seed)), np.random.default_rng(seed)
    template = compile_template(model, Inference(sectioning="forward"))
    subnet, lowering = template.steady, Lowering(template, template.steady.tree.cliques)
    layout, (linkage,) = lowering.layout, subnet.backward
    program = link(lowering, [[lowering.plan(Planner(template, subnet.age).forward(["d"], subnet.tree.cliques))]])
    prior, pool = (
        random.uniform(1, 2, [template.sizes[node] for node in linkage.nodes]),
        new_pool(program.pool_cells, 1),
    )
    pool[layout.prior :][: prior.size], pool[EVIDENCE + lowering.columns.number["d"]] = prior.ravel(), -1
    pool[EVIDENCE + lowering.columns.soft_at[lowering.columns.number["d"]] :][:3] = likelihood = random.random(3)
    run_once(program.ops, program.offsets, program.constants, pool)

    distributions = [
        (family.scope, model.variables[family.node.name].distribution_at(family.age)) for family in subnet.families
    ]
    tables = [
        (scope, distribution.probabilities)
        for scope, distribution in distributions
        if hasattr(distribution, "probabilities")
    ]
    beliefs = hugin(subnet.tree, [*tables, (linkage.nodes, prior), ((Node("d"),), likelihood)])
    np.testing.assert_allclose(
        pool[layout.results : layout.end - 1], np.concatenate([each.ravel() for each in beliefs]), atol=1e-13
    )
