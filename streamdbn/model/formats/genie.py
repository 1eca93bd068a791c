"""Reads GeNIe's .xdsl.

<nodes> holds slice 0. An entry of order k in <dynamic> lists only its lag-k parents, but its table is indexed by the
node's own parents less the anchors, then by its lag-1 parents, and so on up to lag k.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from xml.etree.ElementTree import Element, ParseError

import numpy as np
from defusedxml import DefusedXmlException
from defusedxml.ElementTree import fromstring

from streamdbn import limits
from streamdbn.errors import ModelError, listed, shown, suggest
from streamdbn.model.formats.conversion import Conversion, Entry, distribution_entry, temporal_entry
from streamdbn.model.nodes import Node

_UTILITIES = ("utility", "mau")
_KINDS = ("cpt", "deterministic", "noisymax", "decision")
_PLACES = (None, "plate", "anchor", "terminal")
_RESAVE = "Open the file in GeNIe and save it again."


def read_xdsl(data: bytes) -> Conversion:
    root = _parse(data)
    network = _Network(root)
    variables = {name: network.variable(name) for name in network.kept}
    return Conversion({"name": root.get("id") or "model", "variables": variables}, network.notes)


def _parse(data: bytes) -> Element:
    try:
        root = fromstring(data, forbid_dtd=True)
    except DefusedXmlException:
        raise ModelError(
            "the file has a <!DOCTYPE>, which GeNIe never writes and we never expand. Remove it."
        ) from None
    except (ParseError, LookupError, ValueError) as cause:
        raise ModelError(f"not valid XML: {cause}. {_RESAVE}") from None
    if root.tag != "smile":
        raise ModelError(f"the outermost element is {shown(root.tag)}, not 'smile'. Pass a file that GeNIe saved.")
    return root


def _words(element: Element, tag: str) -> list[str]:
    return (element.findtext(tag) or "").split()


def _counted(element: Element, tag: str, count: int) -> list[str]:
    if len(words := _words(element, tag)) != count:
        raise ModelError(
            f"<{tag}> of {element.get('id')} has {len(words):,} entries, where its states and parents need "
            f"{count:,}. {_RESAVE}"
        )
    return words


def _numbers(element: Element, tag: str, shape: Sequence[int]) -> list[object]:
    try:
        numbers: list[object] = np.array(_counted(element, tag, math.prod(shape)), float).reshape(shape).tolist()
    except ValueError as cause:
        raise ModelError(f"<{tag}> of {element.get('id')}: {str(cause)[:100]}. {_RESAVE}") from None
    return numbers


class _Network:
    def __init__(self, root: Element) -> None:
        self.notes: list[str] = []
        self._nodes: dict[str, Element] = {}
        for element in root.iterfind("nodes/*"):
            self._add_node(element)
        self.kept = self._keep()
        self._orders: dict[str, dict[int, Element]] = defaultdict(dict)
        for element in root.iterfind("dynamic/*"):
            self._add_order(element)

    def _add_node(self, element: Element) -> None:
        name = element.get("id", "")
        place = element.get("dynamic")
        if name in self._nodes:
            raise ModelError(f"two nodes are called {shown(name)}. {_RESAVE}")
        if place not in _PLACES:
            raise ModelError(f"{name} has the unknown temporal type {shown(place)}. {_RESAVE}")
        self._nodes[name] = element

    def _keep(self) -> dict[str, list[str]]:
        """The states of each node that becomes a variable."""
        utilities = [name for name, node in self._nodes.items() if node.tag in _UTILITIES]
        terminals = [name for name, node in self._nodes.items() if node.get("dynamic") == "terminal"]
        if utilities:
            self.notes.append(f"Left out the utility nodes, which affect no posterior: {listed(utilities)}.")
        if terminals:
            self.notes.append(f"Left out the terminal nodes, since a stream has no last slice: {listed(terminals)}.")
        left_out = {*utilities, *terminals}
        kept = {name: self._states(name) for name in self._nodes if name not in left_out}
        if not any(self._nodes[name].get("dynamic") == "plate" for name in kept):
            raise ModelError(
                "no node is in the temporal plate, so the network is not dynamic. If GeNIe unrolled it, pass the "
                "original; otherwise enable the plate and move the nodes that change over time into it."
            )
        return kept

    def _states(self, name: str) -> list[str]:
        node = self._nodes[name]
        if node.tag not in _KINDS:
            raise ModelError(
                f"{name} is of the type {shown(node.tag)}, which cannot be represented. In GeNIe, change it to a "
                "general chance node."
            )
        states = [state.get("id", "") for state in node.iterfind("state")]
        if not states or not all(states):
            raise ModelError(f"{name} has no states, or one without a name. {_RESAVE}")
        return states

    def _add_order(self, element: Element) -> None:
        name = element.get("id", "")
        order = element.get("order", "")
        if name not in self._nodes or self._nodes[name].get("dynamic") != "plate":
            raise ModelError(f"<dynamic> has an entry for {shown(name)}, which is not in the plate. {_RESAVE}")
        if order not in map(str, range(1, limits.LAG + 1)) or int(order) in self._orders[name]:
            raise ModelError(
                f"{name} has a temporal entry of order {shown(order)}. Use each order once, from 1 to {limits.LAG}."
            )
        self._orders[name][int(order)] = element

    def variable(self, name: str) -> Entry:
        node = self._nodes[name]
        states = self.kept[name]
        if node.tag == "decision":
            return self._input(name)
        parents = self._parents(node, 0)
        first = self._distribution(node, parents)
        if node.get("dynamic") != "plate":
            return {"states": states, "static": True, **first}
        anchors = [parent for parent in parents if self._nodes[parent.name].get("dynamic") == "anchor"]
        if anchors and 1 not in self._orders[name]:
            raise ModelError(
                f"{name} has the anchor parent {anchors[0]}, but no table for slice 1, where that parent is gone. "
                f"Give {name} a temporal arc of order 1, or make {anchors[0]} contemporal."
            )
        distributions = [first]
        parents = [parent for parent in parents if parent not in anchors]
        for order in range(1, max(self._orders[name], default=0) + 1):
            if (element := self._orders[name].get(order)) is None:
                distributions.append(distributions[-1])
            else:
                parents = parents + self._parents(element, order)
                distributions.append(self._distribution(element, parents))
        return temporal_entry(states, distributions)

    def _input(self, name: str) -> Entry:
        """Arcs into a decision only say what its maker knew, and records tell us what was decided."""
        states = self.kept[name]
        if self._nodes[name].get("dynamic") != "plate":
            self.notes.append(f"The decision {name} is now static, with every choice as likely until it is reported.")
            return {"states": states, "static": True, "table": [1 / len(states)] * len(states)}
        self.notes.append(
            f"The decision {name} is now an input that records report, without the arcs into it. It is "
            f"{states[0]} until the first report, and keeps each state until the next."
        )
        return {"states": states, "regime": {"default": states[0]}}

    def _parents(self, element: Element, lag: int) -> list[Node]:
        names = _words(element, "parents")
        for name in names:
            if name not in self.kept:
                raise ModelError(
                    f"{element.get('id')} has the parent {shown(name)}, which is missing, a utility or terminal. "
                    "Remove that arc."
                )
        return [Node(name, lag) for name in names]

    def _distribution(self, element: Element, parents: list[Node]) -> Entry:
        name = element.get("id", "")
        if len(parents) > limits.PARENTS:
            raise ModelError(f"{name} has {len(parents)} parents, past the limit of {limits.PARENTS}. Use fewer.")
        shape = [len(self.kept[parent.name]) for parent in parents]
        if element.tag == "cpt":
            return distribution_entry(parents, table=_numbers(element, "probabilities", [*shape, len(self.kept[name])]))
        if element.tag == "deterministic":
            return distribution_entry(parents, table=self._certainties(element, shape))
        if element.tag == "noisymax":
            return distribution_entry(parents, noisy_max=self._noisy_max(element, parents))
        raise ModelError(f"{name} has a temporal entry of the type {shown(element.tag)}. Make it a chance node.")

    def _certainties(self, element: Element, shape: list[int]) -> object:
        """A table whose rows are keyed by the one state that each makes certain."""
        name = element.get("id", "")
        results = _counted(element, "resultingstates", math.prod(shape))
        if unknown := sorted(set(results) - set(self.kept[name])):
            raise ModelError(
                f"{name} results in {shown(unknown[0])}, not a state. {suggest(unknown[0], self.kept[name])}"
            )
        return np.array([{result: 1} for result in results]).reshape(shape).tolist()

    def _noisy_max(self, element: Element, parents: list[Node]) -> Entry:
        """<strengths> gives the order in which <parameters> lists each parent's states. The leak comes last."""
        name = element.get("id", "")
        count = sum(len(self.kept[parent.name]) for parent in parents)
        strengths = iter(_counted(element, "strengths", count))
        rows = iter(_numbers(element, "parameters", [count + 1, len(self.kept[name])]))
        causes = {}
        for parent in parents:
            states = {str(index): state for index, state in enumerate(self.kept[parent.name])}
            order = [next(strengths) for _ in states]
            if set(order) != set(states):
                raise ModelError(f"<strengths> of {name} does not list each state of {parent} once. {_RESAVE}")
            causes[str(parent)] = {states[index]: next(rows) for index in order}
        return {"absent": self.kept[name][-1], "causes": causes, "leak": next(rows)}
