"""Construction of valid SigMF metadata for output files."""

import copy
from collections.abc import Mapping
from typing import Any

import jsonschema
import sigmf

from ..errors import InputError

FORMAT_VERSION = 1  # of the fields in the `advshield` namespace
_LIST_SECTIONS = ("captures", "annotations")


def _move_invalid_fields(metadata: dict[str, Any]) -> None:
    """Move each field that violates the SigMF schema into `advshield:not_valid`, in place."""
    schema = sigmf.schema.get_schema()
    for error in list(jsonschema.validators.validator_for(schema)(schema).iter_errors(metadata)):
        section, *path = error.absolute_path
        fields = metadata[section] if section == "global" else metadata[section][path.pop(0)]
        if not path or path[0] == "core:sample_start":
            raise InputError(
                f"the input's {section} are not valid SigMF ({error.message[:80]}); "
                "repair them, or write another format"
            )
        if path[0] in fields:
            fields.setdefault("advshield:not_valid", {})[path[0]] = fields.pop(path[0])


def build_valid_metadata(sections: Mapping[str, Any], fields: Mapping[str, Any]) -> dict[str, Any]:
    """Return schema-valid metadata made of `sections` and the additional global `fields`.

    Metadata from other programs is often invalid. Invalid fields move into `advshield:not_valid`.
    """
    metadata: dict[str, Any] = {"global": {}, "captures": [{}], "annotations": []}
    metadata |= copy.deepcopy(sections)
    global_fields = metadata["global"]
    global_fields |= {"core:version": sigmf.__specification__, **fields}
    entries = [entry for name in _LIST_SECTIONS for entry in metadata[name]]
    for entry in entries:
        entry.setdefault("core:sample_start", 0)
    _move_invalid_fields(metadata)
    for name in _LIST_SECTIONS:
        metadata[name] = sorted(metadata[name], key=lambda entry: entry["core:sample_start"])
    used_namespaces = {
        key.partition(":")[0] for entry in (global_fields, *entries) for key in entry if ":" in key
    }
    if "advshield" in used_namespaces:
        global_fields.setdefault("advshield:format_version", FORMAT_VERSION)
    declared_namespaces = {
        "core",
        *(extension["name"] for extension in global_fields.get("core:extensions", ())),
    }
    for name in sorted(used_namespaces - declared_namespaces):
        version = f"{FORMAT_VERSION}.0.0" if name == "advshield" else "0.0.0"  # 0.0.0 if unknown
        global_fields.setdefault("core:extensions", []).append(
            {"name": name, "version": version, "optional": True}
        )
    return metadata
