"""Run any command over the stand-in. It fails if the command does, or breaks a rule.

PYTHONPATH=tests python -m host_cuda hpcarrays stencil 2d4 --shape 256 --backend cuda
"""

import os
import subprocess
import sys
import tempfile

from host_cuda import environment, faults

with tempfile.TemporaryDirectory() as folder:
    os.environ.update(environment(folder))
    status = subprocess.run(sys.argv[1:]).returncode
    sys.exit(faults.take() or status)
