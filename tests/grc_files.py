"""Writing .grc files in the Companion's format."""

from itertools import pairwise

import yaml


def write_flowgraph(path, block_specs, connections, disabled=(), **options):
    """Write a .grc file and return `path`. Its id is `saved`, unless `options` has another.

    Each of `block_specs` is `(name, block id, parameters)`.
    """

    def build_states(name):
        state = "disabled" if name in disabled else "enabled"
        return {"states": {"coordinate": [0, 0], "rotation": 0, "state": state}}

    options = {"id": "saved", "generate_options": "no_gui", "run_options": "run"} | options
    graph = {
        "options": {"parameters": options, **build_states("")},
        "blocks": [
            {"name": name, "id": block_id, "parameters": parameters, **build_states(name)}
            for name, block_id, parameters in block_specs
        ],
        "connections": connections,
        "metadata": {"file_format": 1},
    }
    path.write_text(yaml.safe_dump(graph))
    return path


def build_connections(*names):
    """Return the connections that join the named blocks in series, on port 0."""
    return [[source, "0", sink, "0"] for source, sink in pairwise(names)]
