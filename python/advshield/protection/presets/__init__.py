"""The profiles of radio standards, as JSON files in the users' own format."""

from pathlib import Path

PRESET_PATHS = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.json"))}
