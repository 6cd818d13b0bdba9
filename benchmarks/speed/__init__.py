"""oddwatch beside its peers, in one run and on one BLAS thread."""

import os

for _library in ("OPENBLAS", "OMP", "MKL"):
    os.environ[f"{_library}_NUM_THREADS"] = "1"
