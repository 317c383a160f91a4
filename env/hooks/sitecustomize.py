"""The entry point of dlrun's hooks. Every Python below a worker runs this, whatever its version."""

import os
import sys

if sys.version_info >= (3, 8):  # noqa: UP036
    import _dlrun_hooks  # noqa: F401

_folder = os.path.dirname(__file__)
sys.path[:] = [entry for entry in sys.path if entry != _folder]
sys.path_importer_cache.pop(_folder, None)

# The one that Python would have run. If there is none, Python takes the error to mean just that.
_self = sys.modules.pop(__name__)
__import__(__name__)
