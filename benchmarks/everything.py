"""Run every benchmark in turn, and print its tables as Markdown. It takes over an hour."""

import argparse
import subprocess
import sys
from pathlib import Path

GENERATED = (
    *("speed", "refresh", "pooling", "daily", "serving", "live"),
    *("scale", "shapes", "dimensions", "demo"),
)
REAL = (
    *("profiles", "downstream", "training_sets", "lookalikes"),
    *("renames", "placement", "quality", "words"),
)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    "data", type=Path, nargs="?", help="the public data; without it, only generated"
)
data = parser.parse_args().data
for name in GENERATED + (REAL if data else ()):
    print(f"\n## {name}", flush=True)
    script = Path(__file__).with_name(f"{name}.py")
    subprocess.run([sys.executable, script, *([data] if name in REAL else [])], check=True)
