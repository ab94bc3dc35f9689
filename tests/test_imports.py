"""Which layer may import which, and that libraries are used by their public names only."""

import ast
import importlib.util

import pytest

from tests.rig import ROOT

pytestmark = pytest.mark.socket_free

NETWORK = ("aiohttp", "asyncio", "redis", "socket", "ssl", "subprocess", "urllib.request", "uvloop")
IO = (*NETWORK, "logging", "pathlib", "yaml")
BELOW_REQUESTS = ("core", "dialects", "http", "ops", "state", "runtime")
# For each layer: what it may import of the package, besides itself, and the libraries that it may not import.
LAYERS = {
    "core": ((), (*IO, "time")),
    "http": (("core",), ()),
    "dialects": (("core", "http.sse"), IO),
    "ops": (("core", "dialects.base"), ()),
    "state": (("core", "dialects", "http", "ops"), ()),
    "exchange": (BELOW_REQUESTS, ()),
    "gateway": (BELOW_REQUESTS, ()),
    "server": ((*BELOW_REQUESTS, "exchange", "gateway", "__version__"), ()),
    "app": ((*BELOW_REQUESTS, "exchange", "gateway", "server", "__version__"), ()),
}


def imports(pattern):
    """Each file that matches, with the full dotted name of each thing that it imports, also inside functions."""
    paths = sorted(path.relative_to(ROOT) for path in ROOT.glob(pattern))
    assert paths, pattern
    for path in paths:
        for node in ast.walk(ast.parse((ROOT / path).read_text("utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((str(path), one.name) for one in node.names)
            elif isinstance(node, ast.ImportFrom):
                module = importlib.util.resolve_name("." * node.level + (node.module or ""), ".".join(path.parts[:-1]))
                yield from ((str(path), f"{module}.{one.name}") for one in node.names)


def within(name, modules):
    return any(f"{name}.".startswith(f"{module}.") for module in modules)


def test_every_module_is_in_a_layer_of_the_table():
    found = {path.relative_to(ROOT).parts[1] for path in ROOT.glob("proxy/**/*.py")}
    assert found == {*LAYERS, "__init__.py", "__main__.py", "runtime.py"}


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_what_its_row_allows(layer):
    below, banned = LAYERS[layer]
    allowed = [f"proxy.{one}" for one in (layer, *below)]
    found = imports(f"proxy/{layer}/**/*.py")
    assert [one for one in found if within(one[1], ("proxy", *banned)) and not within(one[1], allowed)] == []


def test_the_wiring_imports_nothing_that_handles_a_request():
    allowed = [f"proxy.{one}" for one in BELOW_REQUESTS]
    assert all(within(name, allowed) for _, name in imports("proxy/runtime.py") if within(name, ["proxy"]))


def test_the_gateways_layers_know_no_transport():
    transport = ("aiohttp", "multidict", "yarl", "proxy.http", "proxy.gateway.http", "proxy.core.errors")
    assert [one for one in imports("proxy/gateway/*.py") if within(one[1], transport)] == []


@pytest.mark.parametrize("tree", ["proxy", "tests"])
def test_nothing_private_is_imported_from_a_library(tree):
    def private(name):
        return any(part.startswith("_") and not part.endswith("__") for part in name.split("."))

    found = imports(f"{tree}/**/*.py")
    assert [(path, name) for path, name in found if private(name) and not within(name, ("proxy", "tests"))] == []
