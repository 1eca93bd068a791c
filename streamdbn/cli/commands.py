"""The commands and their options."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from streamdbn.cli import backfill, init_options, learning, table_options
from streamdbn.cli.logs import start_logging
from streamdbn.cli.options import Brokers, ConfigPath, Evidence, Output, Sort, Source, refuse_windows
from streamdbn.collector import collect_rarely
from streamdbn.formats import Format

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
app.add_typer(init_options.app)
app.add_typer(learning.app)
app.add_typer(backfill.app)

Seed = Annotated[int, Option(min=0, help="The same seed gives the same fleet.")]
Entities = Annotated[int, Option(min=1, max=10_000_000, help="How many machines.")]
Slices = Annotated[int, Option(min=1, max=1_000_000_000, help="How many slices.")]


class OutputFormat(StrEnum):
    jsonl = "jsonl"
    csv = "csv"
    parquet = "parquet"


class LogFormat(StrEnum):
    text = "text"
    json = "json"


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"streamdbn {version('streamdbn')}")
        raise typer.Exit


@app.callback()
def _main(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Tracks the hidden state of every machine in a fleet, with exact inference in a dynamic Bayesian network."""
    start_logging()


@app.command()
def run(
    config: ConfigPath,
    brokers: Brokers = None,
    http_port: Annotated[int | None, Option(min=0, max=65535, help="In place of http.port.")] = None,
    afresh: Annotated[bool, Option("--afresh", help="If stored beliefs cannot be kept, drop them and go on.")] = False,
    rebuild: Annotated[
        bool, Option("--rebuild", help="If stored beliefs cannot be kept, work them out again from the input.")
    ] = False,
    log_format: Annotated[LogFormat, Option(envvar="STREAMDBN_LOG_FORMAT")] = LogFormat.text,
    verbose: Annotated[bool, Option("--verbose", help="Show the Kafka clients' logs too.")] = False,
) -> None:
    """Run the worker. Start it again, anywhere, to scale out."""
    refuse_windows()
    start_logging(log_format, verbose)
    from streamdbn.cli.running import overridden, run_worker
    from streamdbn.config import load_config

    run_worker(overridden(load_config(config), brokers, http_port), afresh, rebuild)


@app.command()
def notify(
    config: ConfigPath,
    brokers: Brokers = None,
    log_format: Annotated[LogFormat, Option(envvar="STREAMDBN_LOG_FORMAT")] = LogFormat.text,
    verbose: Annotated[bool, Option("--verbose", help="Show the Kafka clients' logs too.")] = False,
) -> None:
    """Deliver alerts to Alertmanager or a webhook. A second process stands by."""
    refuse_windows()
    start_logging(log_format, verbose)
    from streamdbn.cli.notify import run_notifier
    from streamdbn.cli.running import overridden
    from streamdbn.config import load_config

    run_notifier(overridden(load_config(config), brokers))


@app.command()
def replay(
    config: ConfigPath,
    files: Evidence,
    output: Output = None,
    rejected: Annotated[Path | None, Option(help="Write the rejected records here.")] = None,
    alerts: Annotated[Path | None, Option(help="Write the alert events here.")] = None,
    sort: Sort = False,
    source: Source = None,
    target: Annotated[
        OutputFormat | None, Option("--to", help="The output's format, if its name does not say.")
    ] = None,
    plot: Annotated[Path | None, Option(help="Draw the riskiest entities' histories to this PNG, SVG or PDF.")] = None,
    plot_entity: Annotated[list[str] | None, Option(help="Draw this entity instead. It can be repeated.")] = None,
    events: table_options.Events = None,
    events_column: table_options.EventsColumn = None,
    events_label: table_options.EventsLabel = None,
    attributes: table_options.Attributes = None,
    attributes_column: table_options.AttributesColumn = None,
) -> None:
    """Run the operator over a history, with no broker. Posteriors go to standard output."""
    collect_rarely()  # while importing too, which is most of a small replay
    from streamdbn.cli.replay import Options, replay_file

    form = Format(target) if target else None
    tables = table_options.tables(events, events_column, events_label, attributes, attributes_column)
    replay_file(config, files, Options(output, rejected, alerts, sort, source, form, plot, plot_entity or (), tables))


@app.command()
def inspect(
    model: Annotated[Path, Argument(help="A model file, or a config that names one.", show_default=False)],
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    svg: Annotated[Path | None, Option(help="Draw the two-slice graph and the junction tree to this file.")] = None,
) -> None:
    """Show the compiled template and its cost, beside the other ways of sectioning."""
    from streamdbn.cli.inspection import inspect_file

    inspect_file(model, as_json, svg)


@app.command()
def convert(
    source: Annotated[Path, Argument(help="A GeNIe .xdsl, a BIF, or a model file.", show_default=False)],
    output: Output = None,
) -> None:
    """Write another tool's model as a model file."""
    from streamdbn.cli.convert import convert_model

    convert_model(source, output)


@app.command()
def schema() -> None:
    """Print the JSON Schema of a model file, for editors."""
    from streamdbn.cli.convert import print_schema

    print_schema()


@app.command()
def simulate(
    config: ConfigPath,
    entities: Entities = 20,
    slices: Slices = 100,
    seed: Seed = 0,
    missing: Annotated[float, Option(min=0, max=1, help="The share of readings to leave out.")] = 0.0,
    output: Output = None,
    kafka: Annotated[bool, Option("--kafka", help="Send the records to the input topic.")] = False,
    brokers: Brokers = None,
    truth: Annotated[Path | None, Option(help="Write the true states of the published variables here.")] = None,
) -> None:
    """Sample a fleet's evidence from the model, ending at the present."""
    if kafka:
        refuse_windows()
    from streamdbn.cli.simulate import Fleet, simulate_fleet

    simulate_fleet(config, Fleet(entities, slices, seed, missing), output, kafka, brokers, truth)


@app.command()
def check(config: ConfigPath, brokers: Brokers = None) -> None:
    """Test the connection, the topics and a sample of input. Writes nothing."""
    refuse_windows()
    from streamdbn.cli.check import check_deployment
    from streamdbn.cli.running import overridden
    from streamdbn.config import load_config

    raise typer.Exit(check_deployment(overridden(load_config(config), brokers)))


@app.command()
def demo(
    brokers: Annotated[str | None, Option(help="Use this Kafka, in place of the embedded broker.")] = None,
    entities: Annotated[int, Option(min=1, max=1000, help="How many pumps.")] = 16,
    slices: Annotated[int, Option(min=1, max=10_000, help="How many simulated minutes.")] = 150,
    seed: Seed = 3,
) -> None:
    """Watch a simulated pump fleet: broker, worker and fleet in one command."""
    refuse_windows()
    from streamdbn.cli.demo import run_demo

    run_demo(brokers, entities, slices, seed)
