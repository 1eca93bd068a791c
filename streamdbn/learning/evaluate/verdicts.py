"""What the scores come to, in sentences."""

from streamdbn.errors import counted, listed
from streamdbn.learning.evaluate.comparison import Finding
from streamdbn.learning.evaluate.scores import Scores
from streamdbn.learning.evaluate.scoring import Kind, Subject
from streamdbn.learning.evaluate.wording import Wording, subjects, title
from streamdbn.learning.reports.page import Tone, Verdict
from streamdbn.learning.reports.units import Units, figure

_TONES = {Finding.BETTER: Tone.GOOD, Finding.WORSE: Tone.BAD, Finding.UNCLEAR: Tone.UNSURE, Finding.MIXED: Tone.UNSURE}
_VERBS = {Finding.BETTER: "beats", Finding.WORSE: "is worse than", Finding.UNCLEAR: "does not clearly beat"}
_MOST_NAMED = 6


def _comparison(found: Scores) -> Scores | None:
    return found["baseline"]["comparison"] if found["baseline"] else None


def on_baselines(scores: Scores) -> Verdict:
    names: dict[Finding, list[str]] = {finding: [] for finding in _VERBS}
    for subject, found in subjects(scores):
        if comparison := _comparison(found):
            names[Finding(comparison["verdict"])].append(subject.name)
    total = sum(map(len, names.values()))
    if not total:
        return Verdict("There is no baseline to beat. That takes a history with known faults and healthy running.")
    if len(names[Finding.BETTER]) == total:
        return Verdict(f"The model beats {'its baseline' if total == 1 else 'all its baselines'}.", Tone.GOOD)
    clauses = [f"{_VERBS[key]} its baseline for {listed(own, _MOST_NAMED)}" for key, own in names.items() if own]
    return Verdict(f"The model {'; it '.join(clauses)}.", Tone.BAD if names[Finding.WORSE] else Tone.UNSURE)


def on_rival(against: Scores) -> Verdict:
    other = against["model"]
    deciding = [each for each in against["comparisons"] if each["decides"]]

    def names(finding: Finding) -> str:
        return listed((each["name"] for each in deciding if each["verdict"] == finding), _MOST_NAMED)

    finding = Finding(against["verdict"])
    if finding is Finding.MIXED:
        text = f"This model is better than {other} for {names(Finding.BETTER)}, but worse for {names(Finding.WORSE)}."
    elif finding is Finding.UNCLEAR and not any(each["difference"] for each in deciding):
        text = f"This model scores the same as {other}."
    elif finding is Finding.UNCLEAR:
        text = f"This model is not clearly better or worse than {other}: the differences could be chance."
    elif deciding[0]["name"] is None:
        text = f"This model is {finding} than {other} at predicting the readings."
    else:
        text = f"This model is {finding} than {other} for {names(finding)}."
    return Verdict(text, _TONES[finding])


def on_comparison(comparison: Scores, wording: Wording) -> str:
    """One score of the two models."""
    name = comparison["name"] or "The readings"
    text = f"{name}: {wording.versus(comparison)}, which is"
    if not comparison["difference"]:
        return f"{text} the same."
    if comparison["interval"] is None:
        return f"{text} too little to go on."
    finding = "within chance" if comparison["verdict"] == Finding.UNCLEAR else comparison["verdict"]
    return f"{text} {finding} (a difference of {wording.interval(comparison)})."


def on_subject(subject: Subject, found: Scores, units: Units) -> Verdict | None:
    wording = Wording(units, found)
    sentences = []
    tone = Tone.PLAIN
    if comparison := _comparison(found):
        finding = Finding(comparison["verdict"])
        tone = _TONES[finding]
        baseline = found["baseline"]["name"]
        numbers = wording.versus(comparison)
        if finding is Finding.UNCLEAR and comparison["difference"]:
            numbers += ", which on this history could be chance"
        sentences.append(f"{title(subject)} {_VERBS[finding]} its baseline, {baseline}: {numbers}.")
    if subject.kind is Kind.ALERT:
        sentences += _on_alert("It" if sentences else title(subject), found, wording, units)
    return Verdict(" ".join(sentences), tone) if sentences else None


def _on_alert(name: str, found: Scores, wording: Wording, units: Units) -> list[str]:
    running = units.duration(found["exposure"])
    if "events" not in found and not found["firings"]:
        return [f"{name} did not fire in {running} of running."]
    if "events" not in found:
        firings = _with_rate(found["firings"], "time", found["firing_rate"], units)
        return [f"{name} fired {firings} in {running} of running. If all was well, those are its false alarms."]
    false_alarms = _with_rate(found["false_alarms"], "false alarm", found["false_alarm_rate"], units)
    if not found["events"]:
        return [f"{name} had no {wording.event} to catch, and gave {false_alarms} in {running} of running."]
    events = found["events"]
    all_events = counted(events, " ".join(filter(None, [found["component"], wording.event])))
    caught = f"caught {round(found['recall'] * events):,} of {all_events}"
    if "f1" in found:
        return [
            f"{name} {caught}, and was on for {wording.number('detected', found['detected'])} of the faulty time.",
            *([f"It gave {false_alarms} in {running} of healthy running."] if found["exposure"] else []),
        ]
    if lead := found["lead"]:
        share = found["warned"][lead]
        caught = f"warned of {round(share * events):,} of {all_events} ({share:.0%})"
        caught += f" at least {wording.lead(lead)} ahead"
    return [f"{name} {caught}.", _on_firings(found), f"It gave {false_alarms}."]


def _on_firings(found: Scores) -> str:
    if not found["firings"]:
        return "It never fired."
    outcomes = [f"{found['true_firings']:,} came true"]
    if found["early_firings"]:
        outcomes.append(f"{found['early_firings']:,} came too early")
    if found["undecided"]:
        outcomes.append(f"{found['undecided']:,} cannot be judged")
    return f"Of its {counted(found['firings'], 'firing')}, {listed(outcomes)}."


def _with_rate(count: int, noun: str, rate: float | None, units: Units) -> str:
    if not count:
        return f"no {noun}"
    return counted(count, noun) + (f" ({figure(rate)} per {units.period.name})" if rate else "")
