"""Every Python process of a check starts with this, whatever its version.

It waits for a test runner to be imported, and then hands over to the `sitecustomize` that it hides.
"""

import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))
_ADAPTERS = {"_pytest.config": "kodik_pytest", "unittest": "kodik_unittest"}


class _Finder:
    def find_spec(self, name, path=None, target=None):
        adapter = _ADAPTERS.pop(name, None)
        if adapter is None:
            return None
        from importlib.util import find_spec

        spec = find_spec(name)
        # A module may be looked for more than once before it is loaded.
        _ADAPTERS[name] = adapter
        if spec is not None:
            execute = spec.loader.exec_module

            def execute_and_adapt(module):
                execute(module)
                if module.__name__ != name:
                    return
                sys.path.insert(0, _HERE)
                try:
                    __import__(adapter).install(module)
                finally:
                    sys.path.remove(_HERE)

            spec.loader.exec_module = execute_and_adapt
        return spec


def _start():
    sys.path[:] = [path for path in sys.path if os.path.abspath(path) != _HERE]
    folder = os.path.abspath(os.environ.get("KODIK_REPORTS", os.sep))
    if folder == os.path.dirname(_HERE) and sys.version_info >= (3, 6):
        sys.meta_path.insert(0, _Finder())
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if getattr(error, "name", __name__) != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


_start()
