"""Python imports this at its start under `mxdc python`, and so do the Pythons that it starts.

One from another environment may have no mxdc, and may be old. It gets nothing, so this file uses no new syntax.
"""

import os
import sys
from importlib import import_module

sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
_api, _, _prefix = os.environ.get("MXDC_STAND_IN", "").partition(":")
if _prefix == sys.prefix:
    import_module("mxdc.frontend.projects.children").install_on_first_use(int(_api))

# This module hides the user's or the system's of the same name, which therefore runs now and takes its place.
_own = sys.modules.pop(__name__)
try:
    import_module(__name__)
except ImportError as error:
    if getattr(error, "name", __name__) != __name__:
        raise
finally:
    sys.modules.setdefault(__name__, _own)
