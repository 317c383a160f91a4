"""The entry point of preloading. Python runs this just before the user's program, whose real command line it was given.

The fork server stays in here for good. Each rank returns, so the interpreter itself goes on to run the program.
"""

import os
import sys


def _enter() -> None:
    if os.environ.get("DLRUN_PRELOAD", "").endswith(":standby"):
        from _dlrun_preload.standby import serve
    else:
        from _dlrun_preload.parent import serve

    folder = os.path.dirname(__file__)
    sys.path.remove(folder)
    sys.path_importer_cache.pop(folder, None)
    for name in [name for name in sys.modules if name.split(".")[0] in (__name__, "_dlrun_preload")]:
        del sys.modules[name]
    serve(folder)


try:
    _enter()
except BaseException:  # Python would print it, and run the program ahead of its time.
    sys.__excepthook__(*sys.exc_info())
    os._exit(1)

if __name__ not in sys.modules:  # The installation has no module of this name.
    raise ImportError(name=__name__)
