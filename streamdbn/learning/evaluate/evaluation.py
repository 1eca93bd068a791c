"""`evaluate`: how well a model and its alerts would have done on a history."""

from datetime import date
from typing import Any

import numpy as np

from streamdbn.config import Config
from streamdbn.durations import SECOND
from streamdbn.errors import ConfigError, EvidenceError, listed
from streamdbn.files.playback import Progress, share_of
from streamdbn.files.side_tables import Tables
from streamdbn.learning.evaluate.against import Rival, rival_trial
from streamdbn.learning.evaluate.backtest import Backtest
from streamdbn.learning.evaluate.folds import Folds, cross_validate
from streamdbn.learning.evaluate.options import ModelSource, Options, check_folds, read_terms
from streamdbn.learning.evaluate.remaining import Remaining, lives_left, read_remaining
from streamdbn.learning.evaluate.report import Report
from streamdbn.learning.evaluate.samples import Timeline
from streamdbn.learning.evaluate.scope import Scope, slice_name
from streamdbn.learning.evaluate.scores import Scores
from streamdbn.learning.evaluate.scoring import Scored, Scorer, Subject, by_kind
from streamdbn.learning.evaluate.trial import Trial, withheld_variables
from streamdbn.learning.evaluate.truth import Truth
from streamdbn.learning.fit.fitting import checked_outline
from streamdbn.learning.fit.rereading import rereadable
from streamdbn.learning.history.endings import Target, read_ending
from streamdbn.learning.history.inputs import no_progress, with_tables
from streamdbn.learning.reports.units import Units
from streamdbn.learning.settings import ConfigSource, Settings
from streamdbn.model import Model, load_model


def evaluate(
    config: ConfigSource,
    history: Any,
    *,
    model: ModelSource | None = None,
    remaining: Remaining | None = None,
    false_alarms: str | None = None,
    early: int | str | None = None,
    folds: int | None = None,
    labels: str | None = None,
    since: date | str | int | None = None,
    against: ModelSource | None = None,
    lead: int | str | None = None,
    events: Any = None,
    attributes: Any = None,
    progress: Progress = no_progress,
) -> Report:
    """Runs the operator over a history, and scores what it published. The keywords are the command's options."""
    options = Options(
        model=model,
        remaining=remaining,
        false_alarms=false_alarms,
        early=early,
        folds=folds,
        labels=labels,
        since=since,
        against=against,
        lead=lead,
    )
    settings = Settings(config)
    with with_tables(history, Tables.of(events, attributes)) as source:
        return evaluate_with(settings, source, options, progress)


def evaluate_with(settings: Settings, history: Any, options: Options, progress: Progress) -> Report:
    check_folds(options)
    config = settings.config(_model(settings, options))
    terms = read_terms(options, config.time)
    remaining = None if options.remaining is None else read_remaining(options.remaining)
    target = _target(config, needed=remaining is not None)

    runs = options.folds or 1
    own_share = 1 if options.against is None else runs / (runs + 1)
    folds = None
    rival = None
    with rereadable(history, config) as source:
        withheld = withheld_variables(config, source)
        trial = Trial(settings, config, withheld, terms.labels, try_levels=terms.budget is not None)
        other = None if options.against is None else rival_trial(options.against, trial, source, terms.labels)
        if options.folds:
            backtest, folds = cross_validate(trial, source, options.folds, remaining, share_of(progress, 0, own_share))
        else:
            backtest = trial.run(config.model, source, share_of(progress, 0, own_share))
        if other:
            other_backtest = other.run(other.config.model, source, share_of(progress, own_share, 1))
            rival = Rival(other, other_backtest, config, backtest)

    truth = Truth(config, backtest, target, lives_left(config.learn, backtest.histories, remaining))
    scope = Scope(config, backtest, terms.since)
    scorer = Scorer(config, truth, scope, terms, at_last=remaining is not None)
    found = scorer.score(trial.answers(backtest))
    if not (found or rival):
        raise EvidenceError(
            f"There is nothing to score {listed([*config.published, *config.forecasts]) or 'the model'} against. Give "
            "the history a column with a variable's true state; or set `learn.ends_in`, add a forecast of that state, "
            "and give runs that ended in failure or a table of events."
        )
    scores = _description(config, backtest, scope, folds, found) | {"labels": options.labels} | by_kind(found)
    scores["against"] = rival.compare(scorer, scope, found) if rival else None
    timeline = Timeline(config.time, backtest.histories, scope.scored, backtest.faults)
    return Report(scores, {subject: each.samples for subject, each in found.items()}, timeline)


def _model(settings: Settings, options: Options) -> Model | None:
    """None for the config's own. With folds, one with stand-in numbers."""
    if options.folds:
        return checked_outline(settings).model
    return options.model if isinstance(options.model, Model | None) else load_model(options.model)


def _target(config: Config, needed: bool) -> Target | None:
    """The state or level to which a remaining life runs."""
    target = read_ending(config.learn, config.model)
    if target or not needed:
        return target
    forecasts = config.forecasts.values()
    goals = {(each.variable, each.states, each.level) for each in forecasts if each.states or each.level}
    if len(goals) == 1:
        variable, states, level = goals.pop()
        if level:
            return Target(variable, level=level.value)
        if len(states) == 1:
            return Target(variable, states[0])
    raise ConfigError("Nothing says how the remaining lives end. Add `learn: {ends_in: {health: failed}}`.")


def _description(
    config: Config, backtest: Backtest, scope: Scope, folds: Folds | None, found: dict[Subject, Scored]
) -> Scores:
    """Of what was scored."""
    histories = backtest.histories
    scored = by_kind(found)
    unscored = [name for name in config.published if name not in scored["variables"]]
    unscored += [name for name in config.forecasts if name not in scored["forecasts"]]
    unscored += [name for name in config.alerts if name not in scored["alerts"]]
    return {
        "model": config.model.name if folds else config.model.label,
        "folds": folds and folds.number,
        "folds_of": folds and folds.dealt.value,
        "folds_refitted": folds and folds.refitted,
        "since": None if scope.first_slice is None else slice_name(config.time, scope.first_slice),
        "histories": int(np.count_nonzero(np.bincount(histories.owners, scope.scored))),
        "slices": int(scope.scored.sum()),
        "slice_seconds": config.time.slice and config.time.slice / SECOND,
        "rates_per": Units(config.time.slice).period.name,
        "withheld": list(histories.columns),
        "unscored": unscored,
    }
