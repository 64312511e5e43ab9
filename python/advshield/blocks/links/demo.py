"""The demo: GNU Radio's stock links and the example flowgraphs, with the Shield off and on."""

import runpy
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from ...evaluation.bits import aligned_bit_error_rate
from ...evaluation.costs import measure_costs, measure_peak_growth_db
from ...evaluation.demo_figure import DemoTrace, draw_demo
from ...evaluation.labels import LabelCounter
from ...evaluation.receiver import measure_receiver_costs
from ...evaluation.transmissions import Transmission
from ...models import DEFAULT_MODEL, HELD_OUT_MODELS
from ...models.classifier import load_inference_model
from ...protection.engine import Engine
from ...protection.methods import resolve_method_name
from ...protection.settings import Settings
from ...signals import FRAME_LEN
from ...signals.channels import make_torch_rng
from ...signals.link import InterceptLink
from ..companion.flowgraphs import disable_gnuradio_log, run_and_record
from ..runtime.worker_pool import open_worker_pool
from .stock_links import create_link_of_length

Report = dict[str, Any]
_LinkResults = dict[str, tuple[Report, DemoTrace]]  # by table
_LinkJobs = dict[str, Future[_LinkResults]]  # by link

_LINK_NAMES = ("BPSK", "QPSK", "16QAM", "GFSK", "OFDM")
_PAPER_METHOD = "dc-pgd"
# The links' lengths in frames, which set the precision of the loss, and the frames classified.
_LINK_FRAME_COUNT, _PAPER_LINK_FRAME_COUNT, _FRAME_COUNT = 96, 48, 64
_MAX_WORKER_COUNT = 4  # with more, the `loopback` example alone sets the duration


def _get_budget_settings(settings: Settings) -> Report:
    budget = Engine(settings).budget
    return {"method": settings.method, "max_loss_db": budget.max_loss_db, "psr_db": budget.psr_db}


def _count_labels(
    transmission: Transmission, intercept_link: InterceptLink, settings: Settings
) -> dict[str, LabelCounter]:
    """Count the labels that each eavesdropper gives to `transmission` after `intercept_link`."""
    frames = transmission.intercept_frames(
        intercept_link, _FRAME_COUNT, FRAME_LEN, make_torch_rng(settings.repeatable_seed)
    )
    tallies = {name: LabelCounter() for name in (DEFAULT_MODEL, *HELD_OUT_MODELS)}
    for name, tally in tallies.items():
        for label in load_inference_model(name, settings.device).names(frames):
            tally.add_label(label, transmission.modulation)
    return tallies


def _evaluate_link(
    name: str,
    frame_count: int,
    settings_by_table: Mapping[str, Settings],
    intercept_link: InterceptLink,
    with_costs: bool,
) -> _LinkResults:
    """Shield the link `name` for each table, and return its accuracies, costs and plot data.

    For the table "stated", the Shield is also given the link's `receiver_settings`.
    """
    first_settings = next(iter(settings_by_table.values()))
    link = create_link_of_length(name, frame_count * FRAME_LEN, first_settings.repeatable_seed)
    clean, results = Transmission.from_samples(link.clean, name), {}
    clean_tallies = _count_labels(clean, intercept_link, first_settings)
    measurements = {}  # by the Shield's output, which stating the receiver may leave unchanged
    for table, settings in settings_by_table.items():
        stated: Report = (
            link.receiver_settings | {"amplifier": "linear"} if table == "stated" else {}
        )
        shielded = clean.apply_shield(replace(settings, **stated))
        if (key := shielded.samples.tobytes()) not in measurements:
            measurements[key] = (
                _count_labels(shielded, intercept_link, settings),
                measure_receiver_costs(link, shielded.samples),
            )
        shielded_tallies, costs = measurements[key]
        tallies = {
            model: {"off": clean_tallies[model], "on": tally}
            for model, tally in shielded_tallies.items()
        }
        report = {
            "eavesdroppers": {
                model: {state: tally.to_report() for state, tally in tally_by_state.items()}
                for model, tally_by_state in tallies.items()
            },
            **(
                asdict(measure_costs(link.clean, shielded.samples, Settings(**stated)))
                if with_costs
                else {"peak_growth_db": measure_peak_growth_db(link.clean, shielded.samples)}
            ),
            **costs,
        }
        loss_db = costs["measured_loss_db"]
        trace = DemoTrace(name, link.sps, link.clean, shielded.samples, loss_db, tallies)
        results[table] = report, trace
    return results


def _run_example(script: Path, parameters: Report, shield_on: bool) -> Any:
    """Run the compiled example `script` to its end, and return its flowgraph."""
    if not shield_on:  # the output is the same with any method, and this one warms up fastest
        parameters = parameters | {"method": "feedforward"}
    arguments = {key: "" if value is None else value for key, value in parameters.items()}
    graph = runpy.run_path(str(script))[script.stem](shield_on=shield_on, **arguments)
    run_and_record(graph, {})
    return graph


def _evaluate_loopback_example(script: Path, parameters: Report, shield_on: bool) -> Report:
    return _run_example(script, parameters, shield_on).eavesdropper.tally.to_report()


def _evaluate_link_example(script: Path, parameters: Report, shield_on: bool) -> Report:
    graph = _run_example(script, parameters, shield_on)
    bit_error_rate = aligned_bit_error_rate(graph.data, graph.received.data(), graph.qam.points())
    return {
        "accuracy": graph.eavesdropper.tally.accuracy,
        "bit_error_rate": bit_error_rate,
        **asdict(graph.probe.costs),
    }


def _collect_table(jobs: _LinkJobs, table: str) -> Report:
    return {"links": {name: jobs[name].result()[table][0] for name in _LINK_NAMES}}


def run_demo(
    settings: Settings,
    channel: str,
    snr_db: float,
    scripts: Sequence[Path],
    figure_path: Path,
    with_costs: bool,
) -> Report:
    """Draw the demo's figure at `figure_path`, and return its report.

    Only the method, budget, seed and device of `settings` are used. `scripts` are the compiled
    examples `loopback` and `link`. With `with_costs`, each link's report has all of its `Costs`,
    and otherwise only `peak_growth_db`. This forks, so the process must not have run torch yet.
    """
    disable_gnuradio_log()
    seed, intercept_link = settings.repeatable_seed, InterceptLink(channel, snr_db)
    # The demo has no real-time constraint, so `auto` resolves to a fixed method.
    settings = replace(settings, method=resolve_method_name(settings.method))
    paper_settings = Settings(method=_PAPER_METHOD, seed=seed, device=settings.device)
    with open_worker_pool(_MAX_WORKER_COUNT) as pool:
        budget, paper_budget = pool.map(_get_budget_settings, (settings, paper_settings))
        own_tables = ("default", "stated") if budget["psr_db"] is None else ("default",)
        own_settings = dict.fromkeys(own_tables, replace(paper_settings, **budget))

        def submit_links(frame_count: int, settings_by_table: Mapping[str, Settings]) -> _LinkJobs:
            arguments = frame_count, settings_by_table, intercept_link, with_costs
            return {
                name: pool.submit(_evaluate_link, name, *arguments)
                for name in reversed(_LINK_NAMES)
            }

        def submit_example(
            evaluate: Callable[..., Report], script: Path, **options: str
        ) -> dict[str, Future[Report]]:
            parameters = budget | {"snr_db": snr_db, "seed": seed} | options
            return {
                state: pool.submit(evaluate, script, parameters, state == "on")
                for state in ("on", "off")
            }

        # The longest jobs start first, OFDM among the links, so that the workers finish together.
        loopback_jobs = submit_example(_evaluate_loopback_example, scripts[0], channel_kind=channel)
        own_jobs, paper_jobs = submit_links(_LINK_FRAME_COUNT, own_settings), {}
        if budget["method"] != _PAPER_METHOD:
            paper_jobs = submit_links(_PAPER_LINK_FRAME_COUNT, {"paper": paper_settings})
        link_jobs = submit_example(_evaluate_link_example, scripts[1])
        draw_demo([own_jobs[name].result()["default"][1] for name in _LINK_NAMES], figure_path)
        has_stated = "stated" in own_tables
        return {
            **budget,
            **_collect_table(own_jobs, "default"),
            "channel": channel,
            "snr_db": snr_db,
            "seed": seed,
            "stated": budget | _collect_table(own_jobs, "stated") if has_stated else None,
            "paper": paper_budget | _collect_table(paper_jobs, "paper") if paper_jobs else None,
            **{
                state: loopback_jobs[state].result() | {"link": link_jobs[state].result()}
                for state in ("off", "on")
            },
        }
