import ast

import pytest

from tests.rig import ROOT

pytestmark = pytest.mark.socket_free

OF_A_TRANSPORT = ("aiohttp", "multidict", "yarl", "proxy.http", "proxy.gateway.http", "proxy.core.errors")


def test_the_layers_import_nothing_of_a_transport():
    imported = set()
    for path in (ROOT / "proxy/gateway").glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                imported |= {prefix + one.name for one in node.names}
    assert imported and not [name for name in imported if name.startswith(OF_A_TRANSPORT)]
