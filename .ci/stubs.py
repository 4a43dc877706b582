"""Write type stubs for NVIDIA's packages from the installed bindings, which ship none.

With them, mypy checks our TensorRT and CUDA calls: names, arity and, for TensorRT, types.
"""

import ast
import inspect
import subprocess
import sys
import tempfile
from pathlib import Path
from types import ModuleType

from cuda.bindings import driver, nvrtc, runtime

OUT = Path(__file__).parents[1] / "build" / "stubs"
HEADER = "# mypy: ignore-errors\n"


def is_valid(line: str) -> bool:
    if line.lstrip().startswith("def ") and line.endswith("..."):
        try:
            ast.parse(line.strip())
        except SyntaxError:  # a docstring that is no Python signature
            return False
    return True


def tensorrt_stub() -> str:
    with tempfile.TemporaryDirectory() as folder:
        stubgen = Path(sys.executable).with_name("stubgen")
        module = "tensorrt_rtx_bindings.tensorrt_rtx"
        subprocess.run([stubgen, "-q", "-m", module, "-o", folder], check=True)
        lines = next(Path(folder).rglob("tensorrt_rtx.pyi")).read_text().splitlines()
    # The module's data type called `bool` would hide Python's in every signature.
    text = "\n".join(line for line in lines if is_valid(line) and line != "bool: DataType")
    # Docstrings do not show the buffer protocol.
    return text.replace("class IHostMemory:", "class IHostMemory(typing_extensions.Buffer):")


def cuda_stub(module: ModuleType) -> str:
    lines = ["from typing import Any"]
    for name, value in vars(module).items():
        if not name.lower().startswith(("cu", "nvrtc")):
            continue
        if inspect.isclass(value):
            lines += [f"class {name}:", "    __slots__ = ()"]
            lines += [f"    {member}: {name}" for member in getattr(value, "__members__", ())]
        elif callable(value):
            parameters = inspect.signature(value).parameters.values()
            typed = ", ".join(f"{p.name}: {annotation(module, p)}" for p in parameters)
            lines.append(f"def {name}({typed}) -> tuple[Any, ...]: ...")
        else:
            lines.append(f"{name}: Any")
    return "\n".join(lines)


def annotation(module: ModuleType, parameter: inspect.Parameter) -> str:
    name = str(parameter.annotation)
    return name if inspect.isclass(getattr(module, name, None)) else "Any"


for file, text in {
    "tensorrt.pyi": tensorrt_stub(),
    "cuda/__init__.pyi": "",
    "cuda/bindings/__init__.pyi": "",
    "cuda/bindings/runtime.pyi": cuda_stub(runtime),
    "cuda/bindings/driver.pyi": cuda_stub(driver),
    "cuda/bindings/nvrtc.pyi": cuda_stub(nvrtc),
}.items():
    (OUT / file).parent.mkdir(parents=True, exist_ok=True)
    (OUT / file).write_text(HEADER + text + "\n")
