"""Soak test: `stress.py [SECONDS [FAMILY...]]`. It exits with 1 on lost samples or any fault."""

import sys
from pathlib import Path

from gnuradio.advshield.blocks.companion.flowgraphs import disable_gnuradio_log

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from soak import METHOD_FAMILIES, run_soak_test


def main(seconds: str = "600", *families: str) -> int:
    disable_gnuradio_log()
    has_failed = False
    for family in families or METHOD_FAMILIES:
        result = run_soak_test(family, float(seconds))
        print(family, result, flush=True)
        has_failed |= bool(result["lost"] or result["faults"])
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
