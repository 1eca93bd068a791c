"""`streamdbn inspect`"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console
from rich.table import Table

from streamdbn import limits
from streamdbn.cli.streams import writing
from streamdbn.compiler import Template, compare_methods, compile_template
from streamdbn.compiler.gaussian_blocks import GaussianBlock
from streamdbn.compiler.junction_tree import cells
from streamdbn.compiler.plan import Plan, Planner
from streamdbn.compiler.slimness import slice_shape
from streamdbn.compiler.template import count
from streamdbn.config import Config, build_config
from streamdbn.documents import read_document
from streamdbn.errors import ModelError, listed
from streamdbn.inference.engine import Engine
from streamdbn.model import Node, load_model
from streamdbn.model.sampling import sample
from streamdbn.pictures.template_drawing import draw
from streamdbn.tape.evidence import Columns
from streamdbn.tape.pool_layout import lay_out
from streamdbn.tracking.stored.rows import most_row_bytes
from streamdbn.tracking.stored.sections import list_sections
from streamdbn.tracking.timing import read_timing, slice_boundaries
from streamdbn.tracking.window.slicing import read_slicing

_TRIAL_ENTITIES = 16
_TRIAL_SLICES = 50
_MOST_TRIAL_STATE_SPACE = 5_000_000
_MOST_CLIQUES_SHOWN = 30
_MOST_BLOCKS_SHOWN = 10

Report = dict[str, Any]


def inspect_file(path: Path, as_json: bool, svg: Path | None) -> None:
    config = _read(path)
    template = compile_template(config.model, config.inference)
    report = describe(config, template)
    if svg:
        picture = draw(template)
        with writing(svg, [path, *config.files]) as file:
            file.write(picture.encode())
    if as_json:
        print(json.dumps(report, indent=2, ensure_ascii=False))
    else:
        _print(report)


def _read(path: Path) -> Config:
    """A model alone is described as it would run with `slice: step` and no other setting."""
    data = read_document(path, ModelError) if path.suffix.lower() in (".yaml", ".yml", ".json") else None
    if isinstance(data, Mapping) and "model" in data:
        return build_config(data, path)
    model = load_model(path)
    clocked = any(variable.scheduled for variable in model.variables.values())
    return build_config({"model": model, "time": {"slice": "1m" if clocked else "step"}})


def describe(config: Config, template: Template) -> Report:
    tree = template.steady.tree
    plan = _plan(config, template)
    max_gap = read_timing(config, template).max_gap
    methods = [_cost(config, each) for each in compare_methods(config.model, config.inference)]
    methods[-1]["measured_error"] = _measured_error(config, methods)
    return {
        "model": config.model.label,
        **_cost(config, template),
        **({} if template.sectioning.exact else {"measured_error": methods[-1]["measured_error"]}),
        "blocks": [_describe_block(template, block) for block in template.blocks],
        "published": config.published,
        "max_gap": max_gap if max_gap < limits.STEP else None,
        **slice_shape(config.model)._asdict(),
        "tree": [
            {
                "variables": list(map(str, clique)),
                "state_space": cells(clique, tree.sizes),
                "parent": parent if index else None,
            }
            for index, (clique, parent) in enumerate(zip(tree.cliques, tree.parents, strict=True))
        ],
        "messages": [
            {"from": each.source, "to": each.target, "over": list(map(str, each.term.scope))} for each in plan.messages
        ],
        "methods": methods,
    }


def _describe_block(template: Template, block: GaussianBlock) -> Report:
    exact, why = _exactness(template, block)
    return {
        "variables": list(block.names),
        "covariates": list(block.covariates),
        "carried": list(map(str, block.carried)),
        "given": list(map(str, block.given(template.steady_age))),
        "gaussians": template.gaussians(block) if block.carried else 0,
        "exact": exact,
        "why": why,
    }


def _exactness(template: Template, block: GaussianBlock) -> tuple[str, str]:
    """When the block's filter is exact, as `always`, `when_read` or `never`, and the reason in words."""
    causes = []
    if block.switching:
        method = "GPB1" if block.pooled else "GPB2"
        causes.append(f"{listed(block.switches)} can change, so Gaussians are merged ({method})")
    if block.heavy_tailed:
        causes.append(f"the Student-t of {listed(block.heavy_tailed)} is taken as a Gaussian")
    if not causes:
        if not block.carried:
            return "always", "exact, since nothing continuous is carried to the next slice"
        return "always", "exact, since it is Gaussian and no uncertain discrete parent can change"
    hidden = [name for name in block.must_be_read if template.model.variables[name].latent]
    if hidden:
        return "never", f"approximate, since records do not carry {listed(hidden)}, and {' and '.join(causes)}"
    return "when_read", f"exact while every slice reads {listed(block.must_be_read)}; otherwise {' and '.join(causes)}"


def _plan(config: Config, template: Template) -> Plan:
    return Planner(template, template.steady_age).forward(
        config.model.sensors, [(Node(name),) for name in config.published]
    )


def _cost(config: Config, template: Template) -> Report:
    """What is past a limit is not worked out, and is None."""
    tree = template.steady.tree if template.belief_cells <= limits.BELIEF_CELLS else None
    runs = tree is not None and tree.state_space <= limits.TOTAL_STATE_SPACE
    columns = Columns(config.model)
    layout = lay_out(template, columns, ())
    window = config.time.recent_slices + config.kept_slices
    slicing = read_slicing(config, slice_boundaries(config.time), columns)
    sections = list_sections(config, list(config.alerts))
    return {
        "method": template.sectioning.method,
        "exact": template.sectioning.exact,
        "interface": list(map(str, template.interface)),
        "linkages": [list(map(str, linkage.nodes)) for linkage in template.linkages(template.steady_age)],
        "cliques": tree and len(tree.cliques),
        "total_state_space": tree and tree.state_space,
        "multiply_adds": _plan(config, template).multiply_adds(template.sizes) if runs else None,
        "bytes_per_entity": most_row_bytes(layout.belief, slicing, window, sections) if tree else None,
    }


def _measured_error(config: Config, methods: list[Report]) -> float | None:
    """The approximation's worst error in a published probability, on evidence sampled from the model.

    The evidence is every sensor's readings or, in a model with none, a fifth of all the states.
    """
    *exact, approximate = methods
    spaces = [min((each["total_state_space"] or np.inf) for each in group) for group in (exact, [approximate])]
    published = [name for name in config.published if config.model.variables[name].discrete]
    if max(spaces) > _MOST_TRIAL_STATE_SPACE or not published:
        return None
    if len(approximate["linkages"]) == 1:
        return 0.0
    model = config.model
    drawn = sample(config.model, _TRIAL_ENTITIES, _TRIAL_SLICES)
    readings = {
        name: drawn[name] for name, variable in model.variables.items() if name in model.sensors or variable.regime
    }
    if not model.sensors:
        random = np.random.default_rng(0)
        readings |= {
            name: np.where(random.random(drawn[name].shape) < 0.2, drawn[name], np.nan) for name in model.hidden
        }
    right = Engine(model, published).filter(readings)
    near = Engine(model, published, approximate="linkages", clusters=config.inference.clusters).filter(readings)
    return max(float(np.abs(near.posterior[name] - right.posterior[name]).max()) for name in published)


def _print(report: Report) -> None:
    console = Console(highlight=False, markup=False, emoji=False)
    shape = "none: no discrete variable depends on its own past" if report["width"] is None else f"{report['width']}"
    facts = {
        "Model": report["model"],
        "Sectioning": f"{report['method']}, {'exact' if report['exact'] else 'not exact'}",
        "Interface": listed(report["interface"]) or "empty",
        "Total state space": count(report["total_state_space"]),
        "Each slice": f"{len(report['messages'])} messages, {report['multiply_adds']:,} multiply-adds",
        "Stored per entity": f"at most {report['bytes_per_entity']:,} bytes",
        "Longest gap": f"{report['max_gap']:,} slices; a longer one restarts the history"
        if report["max_gap"]
        else "any",
        "Slice": f"height {report['height']}, width {shape}"
        + (f", slimness {report['slimness']:.3g}" if report["width"] else ""),
    }
    grid = Table.grid(padding=(0, 2))
    for fact in facts.items():
        grid.add_row(*fact)
    for block in report["blocks"][:_MOST_BLOCKS_SHOWN]:
        carried = (
            f" (values carried: {len(block['carried']):,}; Gaussians: {block['gaussians']:,})"
            if block["carried"]
            else ""
        )
        grid.add_row("Continuous", f"{listed(block['variables'])}{carried}")
        grid.add_row("", block["why"])
    if len(report["blocks"]) > _MOST_BLOCKS_SHOWN:
        grid.add_row("", f"and {len(report['blocks']) - _MOST_BLOCKS_SHOWN:,} more blocks; --json has them all")
    console.print(grid, "", _cliques_table(report["tree"]), "", _methods_table(report["methods"]))
    if error := report["methods"][-1]["measured_error"]:
        console.print(
            f"\nOn {_TRIAL_ENTITIES * _TRIAL_SLICES} sampled slices, the approximation's worst error was {error:.2g}."
        )


def _cliques_table(tree: list[Report]) -> Table:
    table = Table("clique", "parent", "states", "variables", box=None, pad_edge=False)
    for index, clique in enumerate(tree[:_MOST_CLIQUES_SHOWN]):
        table.add_row(
            str(index),
            str(clique["parent"]) if index else "",
            f"{clique['state_space']:,}",
            listed(clique["variables"]),
        )
    if len(tree) > _MOST_CLIQUES_SHOWN:
        table.add_row("", "", "", f"and {len(tree) - _MOST_CLIQUES_SHOWN:,} more cliques; --json has them all")
    return table


def _methods_table(methods: list[Report]) -> Table:
    table = Table(box=None, pad_edge=False)
    table.add_column("method", no_wrap=True)
    for heading in (
        "interface",
        "linkages",
        "cliques",
        "state\nspace",
        "multiply\n-adds",
        "bytes per\nentity",
        "exact",
    ):
        table.add_column(heading, justify="right")
    for method in methods:
        costs = (method[key] for key in ("cliques", "total_state_space", "multiply_adds", "bytes_per_entity"))
        sizes = [len(method["interface"]), len(method["linkages"]), *costs]
        table.add_row(
            method["method"],
            *("too many" if size is None else count(size) for size in sizes),
            "yes" if method["exact"] else "no",
        )
    return table
