import ast
import subprocess
import sys
from pathlib import Path

import pointsmith as ps

LAYERS = "cli view scenes training interop inference data networks layers ops kernels io errors".split()  # noqa: SIM905


def test_imports_point_down_the_layers():
    root = Path(ps.__file__).parent
    files = [path for path in root.rglob("*.py") if path.parent != root]
    assert {path.relative_to(root).parts[0] for path in files} == set(LAYERS) - {"errors"}
    for path in files:
        allowed = [*LAYERS[LAYERS.index(path.relative_to(root).parts[0]) :], "__version__"]
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for parts in (f"{prefix}{alias.name}".split(".") for alias in node.names):
                    assert parts[0] != "pointsmith" or parts[1] in allowed, f"{path} imports {parts}"


def test_every_public_name_loads():
    assert all(getattr(ps, name) is not None for name in ps.__all__)


def test_heavy_libraries_load_only_when_needed(tmp_path, village):
    ps.write(village, tmp_path / "a.laz")
    script = """
import sys
from pointsmith.cli import app
for command in ("--help", "info a.laz", "info aerial", "evaluate a.laz --predicted a.laz"):
    app(command.split(), standalone_mode=False)
assert "torch" not in sys.modules and "numba" not in sys.modules
app("predict a.laz -o b.laz".split(), standalone_mode=False)
assert "torch" in sys.modules and "lightning_fabric" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == 0
