"""Memoizes pure functions that the tests of one module would otherwise run many times on the same images."""

import hashlib
import pickle
from copy import deepcopy
from pkgutil import resolve_name


def memoize_function(monkeypatch, name, *, is_method=False):
    """Patch the function with this dotted `name`. The key is the value of its arguments, excluding `self`."""
    function, results = resolve_name(name), {}

    def call_function(*arguments):
        key = hashlib.sha256(pickle.dumps(arguments[is_method:])).digest()
        if key not in results:
            results[key] = function(*arguments)
        return deepcopy(results[key])

    monkeypatch.setattr(name, call_function)
