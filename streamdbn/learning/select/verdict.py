"""What an engineer can expect of the alert, in words."""

import math

from streamdbn.errors import counted
from streamdbn.learning.reports.page import Tone, Verdict
from streamdbn.learning.reports.units import Units, figure
from streamdbn.learning.select.setup import UNUSUAL, Setup

_FEW = 2.0  # false alarms in a period
_FEWEST_TO_TELL = 3  # false alarms, that show a rate


def verdict_on(setup: Setup) -> Verdict:
    units = Units(setup.config.time.slice)
    alarms = setup.false_alarms
    slices = max(setup.levels.slices, 1)
    # The upper end of a 95% interval for a count.
    most = (alarms + 1 + 2 * math.sqrt(alarms + 1)) * units.period.slices / slices
    usual = alarms * units.period.slices / slices
    period = "a month for each machine" if setup.config.time.slice else f"in {units.period.name} of a machine"
    machines = counted(len(set(setup.errors.histories.entities)), "machine")
    basis = f"That rests on {counted(alarms, 'false alarm')} in {units.duration(slices)} of history, from {machines}."
    if faults := sum(map(setup.is_suspect, setup.unusual)):
        with_faults = _rough((alarms + faults) * units.period.slices / slices)
        basis += f" If the {counted(faults, 'other alarm')} there showed no real fault, expect about {with_faults}."
    expect = f"about {_rough(usual)} false alarms {period}, and at most {_rough(most)}"
    if not alarms:
        expect = f"fewer than {_rough(most)} false alarms {period}"
    if most <= _FEW:
        return Verdict(f"The alert {UNUSUAL} is ready to use. Expect {expect}. {basis}", Tone.GOOD)
    if usual > _FEW and alarms >= _FEWEST_TO_TELL:
        budget = "1/30d" if setup.config.time.slice else "1/1000"
        advice = f"Do not page anyone with it yet. For fewer, give init more history, or --false-alarms {budget}."
        return Verdict(f"The alert {UNUSUAL} will fire often. Expect {expect}. {basis} {advice}", Tone.UNSURE)
    advice = (
        "The history is too short to be sure: watch the alert before you page anyone, and run init again with more."
    )
    return Verdict(f"The alert {UNUSUAL} is ready for a trial. Expect {expect}. {basis} {advice}", Tone.UNSURE)


def _rough(number: float) -> str:
    return figure(float(f"{number:.2g}"))
