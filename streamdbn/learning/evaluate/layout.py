"""The scores as the sections of a report."""

from collections.abc import Iterator, Mapping, Sequence

from streamdbn.errors import counted, listed
from streamdbn.learning.evaluate.comparison import RISK, Finding
from streamdbn.learning.evaluate.scores import Scores
from streamdbn.learning.evaluate.scoring import Kind, Subject
from streamdbn.learning.evaluate.verdicts import on_baselines, on_comparison, on_rival, on_subject
from streamdbn.learning.evaluate.wording import SCORES, Wording, subjects, title, uncapitalised
from streamdbn.learning.reports.page import Chart, Page, Section, Table, Tone, Verdict
from streamdbn.learning.reports.units import Units

_SHOWN_IF_ANY = ("already_on", "early_firings", "undecided")


class Layout:
    """Owns the order and the words of a report, for the terminal and for the page alike."""

    def __init__(self, scores: Scores, units: Units) -> None:
        self._scores = scores
        self._against = scores["against"]
        self._units = units

    def verdict(self) -> Verdict:
        baselines = on_baselines(self._scores)
        if not self._against:
            return baselines
        verdict = on_rival(self._against)
        if verdict.tone is Tone.GOOD and baselines.tone is Tone.BAD:
            return Verdict(f"{verdict.text} But it is worse than a baseline.", Tone.UNSURE)
        return verdict

    def page(self, charts: Mapping[Subject, Sequence[Chart]]) -> Page:
        by_subject = {key: self._section(key, found, charts.get(key, ())) for key, found in subjects(self._scores)}
        sections = list(by_subject.values())
        alerts_first = sorted(by_subject, key=lambda subject: subject.kind is not Kind.ALERT)
        points = [verdict.text for subject in alerts_first if (verdict := by_subject[subject].verdict)]
        if self._against:
            points = list(self._rival_points())
            sections.insert(0, self._comparison())
        title = f"Backtest of {self._scores['model']}"
        return Page(title, self.verdict(), points, [" ".join(self._preamble())], sections)

    def _rival_points(self) -> Iterator[str]:
        """The scores that the verdict rests on, and any other that got clearly worse."""
        for comparison in self._against["comparisons"]:
            if comparison["decides"] or comparison["verdict"] == Finding.WORSE:
                yield on_comparison(comparison, self._wording(comparison))
        if (baselines := on_baselines(self._scores)).tone is not Tone.PLAIN:
            yield baselines.text

    def _wording(self, comparison: Scores) -> Wording:
        return Wording(self._units, self._scores[comparison["of"]][comparison["name"]] if comparison["of"] else {})

    def _preamble(self) -> Iterator[str]:
        scores = self._scores
        amount = counted(scores["slices"], "slice")
        if self._units.slice:
            amount = f"{self._units.duration(scores['slices'])} of data"
        folds = f", cross-validated in {scores['folds']} folds of {scores['folds_of']}" if scores["folds"] else ""
        yield f"{scores['model']} on {amount} in {counted(scores['histories'], 'history', 'histories')}{folds}."
        if scores["folds_refitted"]:
            yield "Each fold was retrained from a model that may have seen its slices, which flatters it a little."
        if scores["since"]:
            yield f"Scored from {scores['since']} on, having run through all that came before."
        if withheld := [*scores["withheld"], *filter(None, [scores["labels"]])]:
            yield f"Withheld from the operator: {listed(withheld)}."
        if scores["unscored"]:
            yield f"Not scored, for want of the truth: {listed(scores['unscored'])}."

    def _section(self, subject: Subject, found: Scores, charts: Sequence[Chart]) -> Section:
        columns = {"This model": found}
        if suggested := found.get("suggested"):
            columns["As suggested"] = suggested
        if found["baseline"]:
            columns["Baseline"] = found["baseline"]
        if last := found.get("last_slice"):
            columns |= {"At last slices": last, "Baseline there": last["baseline"]}
        if self._against and (other := self._against[subject.kind].get(subject.name)):
            columns["Other model"] = other
        table = Table(["", *columns], list(_rows(list(columns.values()), Wording(self._units, found))))
        remarks = self._alert_remarks(found) if subject.kind is Kind.ALERT else _remarks(found)
        verdict = on_subject(subject, found, self._units)
        return Section(title(subject), verdict, [" ".join(remarks)], tables=[table], charts=charts)

    def _alert_remarks(self, found: Scores) -> Iterator[str]:
        window = self._units.duration(found["window"])
        if "events" not in found:
            yield "Nothing says when it should fire. If the history has a column that does, name it with --labels."
        elif found["of_failures"]:
            yield f"Failures: {found['events']:,}. A firing is true if one comes within {window}."
        else:
            within = f", or comes within {window}" if found["window"] else ""
            yield f"Events: {found['events']:,}. A firing is true if one is under way{within}."
        if found.get("undecided"):
            yield "It is not judged if a replacement, an outage or the end of the data comes first."
        if found["baseline"]:
            yield f"The baseline is {found['baseline']['name']}."
        if "allowed" not in found:
            return
        yield f"The budget allows {found['allowed']:,.1f} {'false alarms' if 'events' in found else 'firings'} here."
        if level := found["suggested"]:
            yield f"Suggested: {{raise: {level['raise']:g}, clear: {level['clear']:g}}}."
        else:
            yield "No level keeps within it without staying on: try a longer `hold`."

    def _comparison(self) -> Section:
        against = self._against
        rows = [self._compared(each) for each in against["comparisons"]]
        remark = (
            f"The verdict rests on the scores marked *. Their intervals hold together with {1 - RISK:.0%} confidence, "
            f"and come from resampling {against['groups']:,} {against['resampled']}."
        )
        if any(each["interval"] is None for each in against["comparisons"]):
            remark += " A score has no interval if the models differ in too few of those."
        table = Table(["", "This model", "Other model", "Difference", "Interval", "This is"], rows)
        return Section(f"Against {against['model']}", paragraphs=[remark], tables=[table])

    def _compared(self, comparison: Scores) -> list[str]:
        key = comparison["measure"]
        wording = self._wording(comparison)
        label = wording.label(key)
        if comparison["name"]:
            label = f"{comparison['name']}: {uncapitalised(label)}"
        numbers = [wording.number(key, comparison[each]) for each in ("value", "other", "difference")]
        return [label + " *" * comparison["decides"], *numbers, wording.interval(comparison), comparison["verdict"]]


def _remarks(found: Scores) -> Iterator[str]:
    yield f"Slices scored: {found['slices']:,}."
    if last := found.get("last_slice"):
        yield f"Last slices: {last['slices']:,}."
    yield f"The baseline is {found['baseline']['name']}, chosen with hindsight."


def _rows(columns: list[Scores], wording: Wording) -> Iterator[list[str]]:
    for key in filter(columns[0].__contains__, SCORES):
        if key in _SHOWN_IF_ANY and not any(each[key] for each in columns):
            continue
        if key != "warned":
            yield [wording.label(key), *(wording.number(key, each.get(key)) for each in columns)]
            continue
        for lead in columns[0][key]:
            yield [wording.label(key, lead), *(wording.number(key, each[key][lead]) for each in columns)]
