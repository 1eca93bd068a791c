"""What an app's stored rows mean, and whether they still mean it under a changed model or config."""

from collections.abc import Sequence
from typing import Any

import msgspec

from streamdbn.compiler import Sectioning, Template, compile_template
from streamdbn.compiler.choice import SEARCH_EFFORT
from streamdbn.compiler.linkages import Linkage, independent_clusters
from streamdbn.config import Config
from streamdbn.durations import format_duration
from streamdbn.errors import ModelError, StateError, listed
from streamdbn.model import Model, Node
from streamdbn.model.network import Feature
from streamdbn.tracking.stored.meanings import Change, Meanings, changed_states, record_meanings, traits_of

# The rows of format 1 have no journal. Workers of format 2 re-key in another way, so they must be kept out.
FORMAT = 3
_MOST_BYTES = 900_000  # meanings never take a descriptor past this, so that it fits a Kafka message of the default size


class StoredVariable(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    states: tuple[str, ...]
    static: bool
    regime: bool
    feature: Feature | None = None
    covariate: bool = False


class StoredBlock(msgspec.Struct, frozen=True):
    carried: tuple[Node, ...]
    given: tuple[tuple[Node, ...], ...]  # by age, as for linkages: the discrete nodes that choose a Gaussian
    runs: int

    def given_after(self, age: int) -> tuple[Node, ...]:
        return self.given[min(age, len(self.given) - 1)]


class Descriptor(msgspec.Struct, frozen=True, omit_defaults=True):
    """All that is needed to read an app's rows, and to tell whether another model or config may."""

    format: int
    model: str
    slice: int | None
    offset: int
    window: int  # the most slices with evidence that any row may hold in its window
    variables: tuple[StoredVariable, ...]  # rows name a variable by its place here, so the list only ever grows
    sectioning: Sectioning
    linkages: tuple[tuple[Linkage, ...], ...]  # by age; the last stands for all later ones
    meanings: Meanings | None = None  # release 0.1.0 stored none
    alerts: tuple[str, ...] = ()  # all that rows may have, so that one removed from the config can still be resolved
    blocks: tuple[StoredBlock, ...] = ()  # in the order of a belief; rows hold them in the order of their `carried`

    def encode(self) -> bytes:
        return msgspec.json.encode(self)

    def reads(self, other: "Descriptor") -> bool:
        """Whether rows that were written under `other` mean the same under this one."""
        ages = range(max(len(self.linkages), len(other.linkages)))
        return (
            (self.slice, self.offset, self.sectioning) == (other.slice, other.offset, other.sectioning)
            and self.format >= other.format
            and self.window >= other.window
            and self.variables[: len(other.variables)] == other.variables
            and all(self.linkages_after(age) == other.linkages_after(age) for age in ages)
            and not _changed_blocks(other.blocks, self.blocks)
            and self._keeps_meanings_of(other)
        )

    def _keeps_meanings_of(self, other: "Descriptor") -> bool:
        if _same_numbers(self.model, other.model) or not (other.believed or other.carried):
            return True
        if self.meanings is None:
            return False
        if other.meanings is None:
            return _same_numbers(self.meanings.first_model, other.model)
        return not changed_states(other.meanings, self.meanings.traits())

    @property
    def believed(self) -> set[str]:
        """The variables, regimes apart, that a stored belief says something about."""
        names = {node.name for age in self.linkages for linkage in age for node in linkage.nodes}
        names.update(parent for dummy in self.sectioning.dummies for parent in dummy.parents)
        return names & {variable.name for variable in self.variables if not variable.regime}

    @property
    def carried(self) -> set[str]:
        """The continuous variables, covariates apart, that a stored belief says something about."""
        names = {node.name for block in self.blocks for node in block.carried}
        return names - {variable.name for variable in self.variables if variable.covariate}

    def linkages_after(self, age: int) -> tuple[Linkage, ...]:
        return self.linkages[min(age, len(self.linkages) - 1)]


class IncompatibleStateError(StateError):
    def __init__(self, difference: str) -> None:
        self.difference = difference
        super().__init__(
            f"The stored beliefs cannot be kept: {difference}. Undo that change if you can; or rebuild them from the "
            "input that Kafka still has, with `streamdbn run --rebuild`; or replay the input under a new `kafka.app`; "
            "or start every entity afresh, with `streamdbn run --afresh`."
        )


def decode_descriptor(data: bytes) -> Descriptor:
    try:
        fields: dict[str, Any] = msgspec.json.decode(data, type=dict)
        if fields.get("format") not in range(1, FORMAT + 1):
            raise StateError(
                f"The state has format {fields.get('format')}, and this release reads formats up to {FORMAT}. "
                "Use the release that wrote it, or a later one."
            )
        return msgspec.convert(fields, Descriptor)
    except msgspec.DecodeError as cause:
        raise StateError(
            f"The stored descriptor is damaged ({cause}). Replay the input to rebuild the state."
        ) from None


def compile_for(
    config: Config, stored: Descriptor | None, former_alerts: Sequence[str] = ()
) -> tuple[Template, Descriptor]:
    """The template to run, which keeps any stored sectioning, and the descriptor to store from now on."""
    template = _against(config, stored) if stored else compile_template(config.model, config.inference)
    known = {variable.name: variable for variable in stored.variables} if stored else {}
    descriptor = Descriptor(
        FORMAT,
        config.model.label,
        config.time.slice,
        config.time.offset,
        max(config.time.recent_slices + config.kept_slices, stored.window if stored else 0),
        tuple((known | _variables(config.model)).values()),
        template.sectioning,
        tuple(template.linkages(age) for age in range(template.steady_age)),
        alerts=tuple(dict.fromkeys([*(stored.alerts if stored else former_alerts), *config.alerts])),
        blocks=_blocks(template),
    )
    return template, msgspec.structs.replace(descriptor, meanings=_checked_meanings(config.model, descriptor, stored))


def _same_numbers(label: str, other: str) -> bool:
    return label.rpartition("@")[2] == other.rpartition("@")[2]


def _checked_meanings(model: Model, descriptor: Descriptor, stored: Descriptor | None) -> Meanings:
    earlier = stored.meanings if stored else None
    if stored and _same_numbers(stored.model, model.label):
        if earlier:
            return earlier
    elif stored and stored.believed and not earlier:
        # Not an IncompatibleStateError: these beliefs can be kept, so `--afresh` must not drop them.
        raise StateError(
            f"The state was stored by release 0.1.0 for the model {stored.model}, with no record of what its hidden "
            f"states mean, so it cannot be checked against {model.label}. Start once with the earlier model (in a "
            "program, open the state and save it), and then change the model; or replay the input under a new "
            "`kafka.app`; or rebuild it with `streamdbn run --rebuild`."
        )
    traits = traits_of(model, descriptor.believed)
    if earlier and (changes := changed_states(earlier, traits)):
        raise IncompatibleStateError(_described(model, changes))
    return record_meanings(model.label, traits, earlier, max(_MOST_BYTES - len(descriptor.encode()), 0))


def _described(model: Model, changes: list[Change]) -> str:
    phrases = [change.described(model) for change in changes]
    return f"hidden states have changed their meaning ({listed(phrases, 12)})"


def _variables(model: Model) -> dict[str, StoredVariable]:
    return {
        name: StoredVariable(name, v.states, v.static, v.regime is not None, v.feature, name in model.covariates)
        for name, v in model.variables.items()
    }


def _blocks(template: Template) -> tuple[StoredBlock, ...]:
    ages = range(template.steady_age + 1)
    return tuple(StoredBlock(block.carried, tuple(map(block.given, ages)), block.runs) for block in template.blocks)


def _changed_blocks(before: Sequence[StoredBlock], now: Sequence[StoredBlock]) -> str:
    """What keeps the one's Gaussians from serving the other, if anything does."""
    if bool(before) != bool(now):
        return f"they are of a model {'with' if before else 'without'} continuous parents, unlike this one"
    held, needed = ({block.carried: block for block in blocks if block.carried} for blocks in (before, now))
    if held.keys() != needed.keys():
        lost, gained = (
            "; ".join(map(listed, sorted(own.keys() - other.keys()))) or "nothing"
            for own, other in ((held, needed), (needed, held))
        )
        return f"they hold a Gaussian over {lost} where the model now needs one over {gained}"
    for carried, block in held.items():
        for age in range(max(len(block.given), len(needed[carried].given))):
            was, is_now = block.given_after(age), needed[carried].given_after(age)
            if was != is_now:
                return (
                    f"their Gaussian over {listed(carried)} depends on {listed(was) or 'no state'}, and must now "
                    f"depend on {listed(is_now) or 'none'}"
                )
    return ""


def _against(config: Config, stored: Descriptor) -> Template:
    _check_time(config, stored)
    _check_variables(config.model, stored)
    if stored.sectioning.exact == bool(config.inference.approximate):
        raise IncompatibleStateError(
            f"they are {'exact' if stored.sectioning.exact else 'approximate'}, unlike `inference` now"
        )
    try:
        template = Template(config.model, stored.sectioning, SEARCH_EFFORT)
    except ModelError as cause:
        raise IncompatibleStateError(str(cause)) from None
    for age in range(max(template.steady_age, len(stored.linkages))):
        before, now = stored.linkages_after(age), template.linkages(age)
        if before != now:
            held, needed = (listed(sorted({node for each in links for node in each.nodes})) for links in (before, now))
            raise IncompatibleStateError(
                f"they are over {held or 'nothing'}, and the model now needs one over {needed or 'nothing'}"
            )
    if difference := _changed_blocks(stored.blocks, _blocks(template)):
        raise IncompatibleStateError(difference)
    if stored.sectioning.exact and stored.sectioning.clusters:
        for cluster in independent_clusters(config.model):
            if not any(set(cluster) <= set(linkage.nodes) for linkage in stored.linkages[-1]):
                raise IncompatibleStateError(f"they keep subsystems apart, and the model now couples {listed(cluster)}")
    template.check_limits()
    return template


def _check_time(config: Config, stored: Descriptor) -> None:
    for key, before, now in [("slice", stored.slice, config.time.slice), ("offset", stored.offset, config.time.offset)]:
        if before != now:
            was, is_now = ("step" if value is None else format_duration(value) for value in (before, now))
            raise IncompatibleStateError(f"`time.{key}` was {was} and is now {is_now}")


def _check_variables(model: Model, stored: Descriptor) -> None:
    now = _variables(model)
    believed = stored.believed | stored.carried
    for before in stored.variables:
        if before.name not in now:
            if before.name in believed or before.regime or before.feature or before.covariate:
                raise IncompatibleStateError(f"the model no longer has {before.name}")
        elif now[before.name].states != before.states:
            raise IncompatibleStateError(
                f"the states of {before.name} were [{listed(before.states)}] and are now "
                f"[{listed(now[before.name].states)}]"
            )
        elif now[before.name].feature != before.feature:
            raise IncompatibleStateError(f"the `feature` of {before.name} has changed")
        elif now[before.name] != before:
            raise IncompatibleStateError(f"`static`, `regime` or `covariate` has changed for {before.name}")
    if added := [v.name for v in now.values() if v.regime and v not in stored.variables]:
        raise IncompatibleStateError(f"they do not hold the state of the new regime {added[0]}")
    if added := [v.name for v in now.values() if v.covariate and v not in stored.variables]:
        raise IncompatibleStateError(f"they do not hold the value of the new covariate {added[0]}")
    if added := [v.name for v in now.values() if v.feature and v not in stored.variables]:
        raise IncompatibleStateError(f"they do not hold the earlier readings that the new feature {added[0]} needs")
