import ast

from tests.rig import ROOT

IO = ("aiohttp", "asyncio", "redis", "socket", "time", "logging", "yaml")


def test_core_imports_neither_the_rest_of_the_package_nor_io():
    outward = []
    for path in (ROOT / "proxy/core").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = (
                    [node.module or "proxy"] if isinstance(node, ast.ImportFrom) else [one.name for one in node.names]
                )
                tops = [name.partition(".")[0] for name in names if not name.startswith("proxy.core")]
                outward += [(path.name, top) for top in tops if top in ("proxy", *IO)]
    assert outward == []
