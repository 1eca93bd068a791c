"""Chooses the sectioning: the one that the user names, or the exact one with the least total state space."""

import dataclasses
from collections.abc import Iterator
from typing import Literal

from pydantic import model_validator

from streamdbn import limits
from streamdbn.compiler.dummies import useful_dummies
from streamdbn.compiler.junction_tree import Scope, build_tree
from streamdbn.compiler.linkages import (
    all_interface_nodes,
    clusters_by_definition,
    clusters_by_name,
    independent_clusters,
)
from streamdbn.compiler.sectioning import Sectioning, lightest_cut, subnet_families, temporal_heads
from streamdbn.compiler.template import Template
from streamdbn.documents import Document, Name
from streamdbn.model import Model

SEARCH_EFFORT = 150_000
# A quick triangulation is seldom this many times worse than a searched one.
_WORTH_SEARCHING = 3
_SINGLE_DUMMY_TRIALS = 24


class Inference(Document):
    """The `inference` section of a config."""

    sectioning: Literal["auto", "forward", "backward", "cut", "dummies", "linkages"] = "auto"
    approximate: Literal["linkages"] | None = None
    clusters: list[list[Name]] | None = None

    @model_validator(mode="after")
    def _approximation_is_explicit(self) -> "Inference":
        if self.clusters is not None and not self.approximate:
            raise ValueError("`clusters` makes posteriors approximate. Add `approximate: linkages`, or remove it.")
        if self.approximate and self.sectioning not in ("auto", "linkages"):
            raise ValueError(
                f"`approximate: linkages` does its own sectioning. Remove `sectioning: {self.sectioning}`."
            )
        return self


def compile_template(model: Model, inference: Inference | None = None) -> Template:
    inference = inference or Inference()
    if inference.approximate:
        candidates = [_approximate(model, inference)]
    else:
        named = (each for each in _exact_sectionings(model) if inference.sectioning in ("auto", each.method))
        candidates = _distinct(named)
    quick = [Template(model, sectioning) for sectioning in candidates]
    quick[0].check_blocks()
    feasible = [template for template in quick if template.belief_cells <= limits.BELIEF_CELLS]
    if not feasible:
        min(quick, key=lambda template: template.belief_cells).check_belief()
    bound = _WORTH_SEARCHING * min(template.steady.tree.state_space for template in feasible)
    searched = [Template(model, t.sectioning, SEARCH_EFFORT) for t in feasible if t.steady.tree.state_space <= bound]
    best = min(searched, key=lambda template: template.steady.tree.state_space)
    best.check_limits()
    return best


def compare_methods(model: Model, inference: Inference | None = None) -> list[Template]:
    """A template for every method, the approximate one last, whether or not it is within the limits."""
    sectionings = [*_exact_sectionings(model), _approximate(model, inference or Inference())]
    return [Template(model, sectioning, SEARCH_EFFORT) for sectioning in sectionings]


def _exact_sectionings(model: Model) -> Iterator[Sectioning]:
    yield Sectioning("forward")
    yield Sectioning("backward", advanced=temporal_heads(model))
    yield Sectioning("cut", advanced=lightest_cut(model))
    yield _with_best_dummies(model)
    yield Sectioning("linkages", clusters=_unless_single(model, independent_clusters(model)))


def _distinct(sectionings: Iterator[Sectioning]) -> list[Sectioning]:
    first: dict[Sectioning, Sectioning] = {}
    for sectioning in sectionings:
        first.setdefault(dataclasses.replace(sectioning, method=""), sectioning)
    return list(first.values())


def _unless_single(model: Model, clusters: tuple[Scope, ...]) -> tuple[Scope, ...]:
    return () if all_interface_nodes(model) in clusters else clusters


def _quick_cost(model: Model, sectioning: Sectioning) -> tuple[bool, int]:
    template = Template(model, sectioning)
    if template.belief_cells > limits.BELIEF_CELLS:
        return True, template.belief_cells
    return False, template.steady.tree.state_space


def _with_best_dummies(model: Model) -> Sectioning:
    """Starts from all or none, since two children can share parents, then tries each dummy the other way."""
    useful = useful_dummies(model)
    best = Sectioning("dummies")
    if not useful:
        return best
    lowest = _quick_cost(model, best)
    for change in [set(useful), *({dummy} for dummy in useful[:_SINGLE_DUMMY_TRIALS])]:
        trial = Sectioning("dummies", dummies=tuple(sorted(change.symmetric_difference(best.dummies))))
        if (cost := _quick_cost(model, trial)) < lowest:
            best = trial
            lowest = cost
    return best


def _approximate(model: Model, inference: Inference) -> Sectioning:
    if inference.clusters is not None:
        clusters = clusters_by_name(model, inference.clusters)
    else:
        scopes = [family.scope for family in subnet_families(model, (), model.steady_age)]
        uncompleted = build_tree(scopes, Template(model, Sectioning()).sizes, effort=SEARCH_EFFORT // 8)
        interface = all_interface_nodes(model)
        clusters = (*clusters_by_definition(uncompleted, interface), *((node,) for node in interface))
    return Sectioning("approximate", clusters=clusters, exact=False)
