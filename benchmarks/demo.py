"""How long `stablevec demo` takes, at first and once numba has compiled its kernels."""

import os
import tempfile

from measure import STABLEVEC, header, row, run

header("stablevec demo", "seconds", "GB")
with tempfile.TemporaryDirectory() as folder:
    os.environ["NUMBA_CACHE_DIR"] = f"{folder}/numba"
    for cache in ("cold", "warm"):
        usage = run(STABLEVEC, "demo", f"{folder}/{cache}")
        row(f"{cache} cache", f"{usage.seconds:.1f}", f"{usage.gigabytes:.2f}")
