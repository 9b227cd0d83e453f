"""The quick commands stay quick, and late imports stay in `mpsd.startup`."""

import ast
import os
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parent.parent
HEAVY = {"anyio", "asyncio", "yaml", "pynvml", "psutil", "logging", "shutil"}
HEAVY |= {"mpsd.gpu.nvml", "mpsd.compat"}
MAIN = """
import sys
from mpsd.cli.main import main
code = main(sys.argv[1:])
print(code, *sys.modules)
"""


@pytest.fixture
def heavy_imports(tmp_path):
    def run(*words):
        argv = [sys.executable, "-c", MAIN, *map(str, words), "--root", tmp_path / "root"]
        env = {"PYTHONPATH": str(CHECKOUT), "PATH": os.defpath}
        output = subprocess.check_output(argv, env=env, text=True, timeout=60)
        code, *modules = output.splitlines()[-1].split()
        assert code == "0"
        return HEAVY.intersection(modules)

    return run


def test_off_status_and_wait_load_nothing_heavy_that_they_do_not_use(heavy_imports, tmp_path):
    (tmp_path / "config").write_text("version: v1\n")
    assert heavy_imports("run", "--config-file", tmp_path / "config") == {"yaml", "logging"}
    assert heavy_imports("status") == set()
    assert heavy_imports("wait") == set()


def test_no_function_imports():
    late = {
        str(path.relative_to(CHECKOUT))
        for path in CHECKOUT.glob("mpsd/**/*.py")
        for function in ast.walk(ast.parse(path.read_text()))
        if isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef)
        and any(isinstance(node, ast.Import | ast.ImportFrom) for node in ast.walk(function))
    }
    # The stand-in's front end is a program of its own, which `typing` alone would slow by half.
    assert late == {"mpsd/sim/mps/front_end.py"}
