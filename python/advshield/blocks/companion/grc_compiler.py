"""A strict `grcc`, which rejects a flowgraph that `grcc` would compile only in part.

Run it as a subprocess with an output directory and .grc files, because loading a flowgraph executes
its code and prints. It writes the scripts and the file `REPORT_FILE_NAME` into that directory.
"""

import inspect
import json
import sys
from pathlib import Path
from typing import Any

import yaml
from gnuradio import gr
from gnuradio.grc.core.platform import Platform

from ...errors import InputError
from .flowgraphs import REPORT_FILE_NAME


def _describe_element(element: Any) -> str:
    """Describe a connection, block, port or parameter by its names in the Companion."""
    if element.is_connection:
        return f"the connection from {element.source_block.name} to {element.sink_block.name}"
    if element.is_param or element.is_port:
        return f"'{element.name}' of {element.parent_block.name}"
    return element.name if element.is_block else "its top level"


def _validate_flowgraph(graph: Any, path: str, has_invalid_connections: bool) -> None:
    """Raise `InputError` for invalid blocks, and for the missing elements that `grcc` omits."""
    missing_block_ids = {
        block.key for block in graph.blocks if block.is_dummy_block and block.state != "disabled"
    }
    if missing_block_ids:
        raise InputError(
            f"{path} needs blocks that are not installed ({', '.join(sorted(missing_block_ids))}); "
            "install them, or add their directory to GRC_BLOCKS_PATH"
        )
    fix = "correct it in `advshield companion`"
    if has_invalid_connections:
        raise InputError(f"{path} connects a block or a port that does not exist; {fix}")
    for element, message in graph.iter_error_messages():
        cause = " ".join(message.split()).rstrip(".")
        raise InputError(f"{path} is not valid at {_describe_element(element)} ({cause}); {fix}")


class StrictPlatform(Platform):
    """GNU Radio's block library and script generator, writing to `output_directory`."""

    def __init__(self, output_directory: Path) -> None:
        version_parts = gr.major_version(), gr.api_version(), gr.minor_version()
        config = {"prefs": gr.prefs(), "version": gr.version(), "version_parts": version_parts}
        if "install_prefix" in inspect.signature(self.Config).parameters:  # 3.10.5 has none
            config["install_prefix"] = gr.prefix()
        super().__init__(name="advshield", **config)
        self.build_library()
        self.config.hier_block_lib_dir = self._output_directory = str(output_directory)

    def load_and_generate_flow_graph(self, path: str, hier_only: bool = False) -> tuple[Any, str]:
        """Return the flowgraph and its script's path. GNU Radio also calls this for hier blocks."""
        graph = self.make_flow_graph()
        graph.grc_file_path = str(Path(path).absolute())
        try:
            has_invalid_connections = graph.import_data(self.parse_flow_graph(path))
            graph.rewrite()
            graph.validate()
        except InputError:
            raise
        except Exception as error:  # the parser raises arbitrary exception types
            raise InputError(
                f"{path} is not a flowgraph, or is damaged; give a .grc file from the Companion"
            ) from error
        _validate_flowgraph(graph, path, has_invalid_connections)
        if graph.get_option("generate_options").startswith("hb") != hier_only:
            raise InputError(
                f"{path} is used as a block; set its Generate Options to Hier Block"
                if hier_only
                else f"{path} is a hierarchical block; give a flowgraph that uses it"
            )
        if graph.get_option("output_language") != "python":
            raise InputError(f"{path} generates C++; set its Output Language to Python")
        generator = self.Generator(graph, self._output_directory)
        generator.write()
        if hier_only:
            description = Path(generator.file_path_yml)
            self.load_block_description(yaml.safe_load(description.read_text()), str(description))
        return graph, generator.file_path


def main(output_directory: str, *paths: str) -> None:
    """Compile `paths`, and write the scripts' paths or the first error to the report file."""
    platform = StrictPlatform(Path(output_directory))
    # The Companion's scripts can import modules from their flowgraph's directory.
    sys.path[:0] = [str(Path(path).absolute().parent) for path in paths]
    report: dict[str, Any]
    try:
        report = {"scripts": [platform.load_and_generate_flow_graph(path)[1] for path in paths]}
    except InputError as error:
        report = {"error": str(error)}
    (Path(output_directory) / REPORT_FILE_NAME).write_text(json.dumps(report))


if __name__ == "__main__":
    main(*sys.argv[1:])
