"""The Companion's block definitions, and the code that they generate."""

import ast
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from gnuradio import advshield
from gnuradio.advshield.blocks.companion.flowgraphs import (
    BLOCK_DEFINITIONS_DIRECTORY,
    load_script_namespaces,
)
from gnuradio.advshield.blocks.shield_internals.log_messages import is_paper_method
from gnuradio.advshield.protection.methods import METHODS
from gnuradio.advshield.protection.presets import PRESET_PATHS
from gnuradio.advshield.signals.channels import CHANNELS
from gnuradio.advshield.signals.filter_design import FILTERS
from gnuradio.advshield.signals.modulations import MODULATIONS
from grc_files import build_connections, write_flowgraph

SHIELDS = ["shield", "pdu_shield"]
FIRST_PARAMETER_SCRIPT = """
import json, pathlib, sys
from gnuradio.advshield.blocks.companion.grc_compiler import StrictPlatform
platform = StrictPlatform(pathlib.Path())
graph = platform.make_flow_graph()
graph.import_data(platform.parse_flow_graph(sys.argv[1]))
shown = lambda block: (p.name for p in block.params.values() if p.hide == "none")
print(json.dumps({b.name: next(shown(b)) for b in graph.blocks if "shield" in b.key}))
"""


def load_block_definition(block):
    path = BLOCK_DEFINITIONS_DIRECTORY / f"advshield_{block}.block.yml"
    return yaml.safe_load(path.read_text())


def load_parameter_definition(block, parameter):
    definitions = load_block_definition(block)["parameters"]
    return next(definition for definition in definitions if definition["id"] == parameter)


@pytest.mark.parametrize(
    ("block", "arguments", "backlog"),
    [("shield", (), 0), ("pdu_shield", (), None), ("symbol_shield", ("QPSK",), 0)],
)
def test_documentation_names_every_status_key(block, arguments, backlog):
    shield = getattr(advshield, block)(*arguments, samp_rate=1e5, method="feedforward")
    status = getattr(shield, "core", shield)._status_reporter.record_batch(1, 0.0, backlog)
    documentation = load_block_definition(block)["documentation"]
    description = re.search("The status port gives (.*)", documentation)[1]
    assert set(status) <= set(re.findall(r"\w+", description))


def test_parameter_options_match_registries():
    assert load_parameter_definition("modulation_source", "modulation")["options"] == list(
        MODULATIONS
    )
    assert load_parameter_definition("fading_channel", "kind")["options"] == list(CHANNELS)
    assert load_parameter_definition("intercept_filter", "kind")["options"] == list(FILTERS)


@pytest.mark.parametrize("block", SHIELDS)
def test_study_methods_are_marked(block):
    methods = load_parameter_definition(block, "method")
    labels = dict(zip(methods["options"], methods["option_labels"], strict=True))
    assert set(labels) == {"auto", *METHODS}
    assert all(label.split()[0] == name for name, label in labels.items())
    manual = (Path(__file__).parents[2] / "docs" / "methods.md").read_text()
    study_methods = re.findall(r"`(\S+)`", " ".join(re.findall(r"\|(.*)\| study", manual)))
    marked_methods = {name for name, label in labels.items() if "do not radiate" in label}
    assert marked_methods == set(study_methods) == set(filter(is_paper_method, labels))


def test_first_visible_parameter_is_active_budget(tmp_path, monkeypatch):
    monkeypatch.setenv("GRC_BLOCKS_PATH", str(BLOCK_DEFINITIONS_DIRECTORY))
    cases = {
        "Max Loss (dB)": {},
        "PSR (dB)": {"psr_db": "-15"},
        "PSR (dB, None is -20)": {"method": "dc-pgd"},
    }
    expected_labels = {
        f"{block}_{index}": label for block in SHIELDS for index, label in enumerate(cases)
    }
    block_specs = [
        (name, f"advshield_{name[:-2]}", cases[label]) for name, label in expected_labels.items()
    ]
    path = write_flowgraph(
        tmp_path / "a.grc", [("samp_rate", "variable", {"value": "1"}), *block_specs], []
    )
    assert (
        json.loads(subprocess.check_output([sys.executable, "-c", FIRST_PARAMETER_SCRIPT, path]))
        == expected_labels
    )


def build_shield_flowgraph(directory, block, **parameters):
    """Return a flowgraph with one Shield, whose budget and method are set by variables."""
    variables = {"samp_rate": "200e3", "loss": "2", "psr": "None", "kind": "'feedforward'"}
    variables["shown"] = "''"
    parameters |= {"max_loss_db": "loss", "psr_db": "psr", "method": "kind"}
    block_specs = [(name, "variable", {"value": value}) for name, value in variables.items()]
    block_specs += [
        ("width", "variable", {"value": "0"}),
        ("shield", f"advshield_{block}", parameters),
    ]
    block_specs += [("strobe", "blocks_message_strobe", {}), ("store", "blocks_message_debug", {})]
    connections = [
        ["strobe", "strobe", "shield", "command"],
        ["shield", "status", "store", "store"],
    ]
    if block != "pdu_shield":
        block_specs += [("source", "blocks_null_source", {}), ("sink", "blocks_null_sink", {})]
        connections += build_connections("source", "shield", "sink")
    else:
        connections += [
            ["strobe", "strobe", "shield", "pdus"],
            ["shield", "pdus", "store", "store"],
        ]
    return load_script_namespaces(
        write_flowgraph(directory / "saved.grc", block_specs, connections)
    )[0]["saved"]()


@pytest.mark.parametrize("block", SHIELDS)
@pytest.mark.parametrize("both_limits", [False, True])
def test_variables_update_shield_and_psr_replaces_max_loss(block, both_limits, tmp_path):
    graph = build_shield_flowgraph(
        tmp_path, block, both_limits=str(both_limits), bandwidth="width", offset="5e3"
    )
    engine = graph.shield.engine

    def get_budget():
        return engine.budget.max_loss_db, engine.budget.psr_db

    assert get_budget() == (2, None)
    graph.set_psr(-15)
    graph.set_loss(4)
    assert get_budget() == (4 if both_limits else None, -15)
    graph.set_psr(None)
    assert get_budget() == (4, None)
    graph.set_kind("dc-pgd")
    assert (engine.method, *get_budget()) == ("dc-pgd", 4 if both_limits else None, -20)
    graph.set_width(5e4)
    assert (engine.settings.bandwidth, engine.settings.offset) == (5e4, 5e3)


def test_pdu_shield_keeps_other_settings_when_variable_changes(tmp_path):
    more = "dict(bandwidth=100e3, sps=4, disguise='16QAM')"
    graph = build_shield_flowgraph(tmp_path, "pdu_shield", more=more)
    graph.set_loss(8)
    settings = graph.shield.engine.settings
    assert (settings.bandwidth, settings.disguise, settings.max_loss_db) == (100e3, "16QAM", 8)


@pytest.mark.parametrize("block", [*SHIELDS, "symbol_shield"])
def test_disguise_variable_applies_atomically_and_never_raises(block, tmp_path, capfd):
    graph = build_shield_flowgraph(tmp_path, block, disguise="shown", modulation="QPSK")
    engine = graph.shield.engine
    graph.set_shown("4PAM")  # an exception in a widget's slot would abort the application
    assert "4PAM does not nest" in "".join(capfd.readouterr())
    assert (engine.budget.disguise, engine.budget.max_loss_db) == (None, 2)
    graph.set_shown("16QAM")
    assert (engine.budget.disguise, engine.budget.max_loss_db) == ("16QAM", None)
    graph.set_shown("")
    assert (engine.budget.disguise, engine.budget.max_loss_db) == (None, 2)
    graph.shield.set_psr_db(-25)
    graph.set_loss(1)
    assert (engine.budget.psr_db, engine.budget.max_loss_db) == (-25, 1)


@pytest.mark.parametrize("block", [*SHIELDS, "symbol_shield"])
def test_disguise_menu_has_every_pair_of_the_manual(block):
    manual = (Path(__file__).parents[2] / "docs" / "disguise.md").read_text()
    documented = set(re.findall(r"[|,] (\w+) \(\d+\.\d\)", manual))
    assert set(load_parameter_definition(block, "disguise")["options"]) == {"", *documented}


@pytest.mark.parametrize("block", SHIELDS)
def test_preset_menu_has_every_preset(block):
    options = load_parameter_definition(block, "preset")["options"]
    assert set(map(ast.literal_eval, options)) == {None, *PRESET_PATHS}


@pytest.mark.parametrize("block", SHIELDS)
@pytest.mark.parametrize(("has_file", "expected_sps"), [(False, 4), (True, 2)])
def test_profile_file_overrides_preset(block, has_file, expected_sps, tmp_path, monkeypatch):
    paths = {sps: tmp_path / f"{sps}.json" for sps in (2, 4)}
    for sps, path in paths.items():
        path.write_text(json.dumps({"format_version": 1, "sps": sps}))
    monkeypatch.setitem(PRESET_PATHS, "802.15.4", paths[4])
    profile = str(paths[2]) if has_file else ""
    graph = build_shield_flowgraph(tmp_path, block, preset="'802.15.4'", profile=profile)
    assert graph.shield.engine._stated.fields["sps"] == expected_sps


def test_variables_update_symbol_shield(tmp_path):
    graph = build_shield_flowgraph(
        tmp_path, "symbol_shield", constellation="[-2, 2]", disguise="'4PAM' if width else ''"
    )
    engine = graph.shield.engine
    assert (engine.waveform.name, engine.budget.max_loss_db) == ("BPSK", 2)
    graph.set_width(1)
    assert (engine.budget.disguise, engine.budget.max_loss_db) == ("4PAM", None)
    graph.set_width(0)
    graph.set_psr(-15)
    assert (engine.method, engine.budget.max_loss_db) == ("feedforward", None)
    assert engine.budget.psr_db == -15
