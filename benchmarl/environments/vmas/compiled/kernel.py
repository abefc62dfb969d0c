"""The C loop that replays a graph for all environments. It is built once and kept on disk."""

import ctypes
import functools
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from benchmarl._core.cache import cache_folder
from benchmarl.environments.vmas.compiled.graph import LARGEST_INTEGER, Unsupported

WIDTH = 8  # registers are padded to a multiple of this many environments
DONE, OTHER_BRANCH, OUT_OF_RANGE = 0, 1, 2
TYPES = {torch.float32: "float", torch.bool: "uint8_t", torch.int64: "int64_t", torch.int32: "int"}

# In terms of the operands a, b and c. The first kind is vectorised.
_CHEAP = {
    **{"add": "a + b", "sub": "a - b", "mul": "a * b", "div": "a / b", "fma": "fmaf(a, b, c)"},
    **{"eq": "a == b", "ne": "a != b", "lt": "a < b", "le": "a <= b"},
    **{"min": "(a < b) | (a != a) ? a : b", "max": "(a > b) | (a != a) ? a : b"},
    **{"neg": "-a", "abs": "fabsf(a)", "sqrt": "sqrtf(a)", "select": "b"},
    **{"where": "a != 0 ? b : c", "assign": "a != 0 ? b : c"},
}
UNARY = (
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "erf"),
    *("exp", "expm1", "log", "log2", "log10", "log1p", "floor", "ceil", "trunc"),
)
_DEAR = {
    **{name: f"{name}f(a)" for name in (*UNARY, "rint")},
    **{name: f"{name}f(a, b)" for name in ("atan2", "pow", "fmod", "hypot")},
}
_SPECIAL = {
    "whole": """EACH {
        if (!(fabsf(A[i]) < LARGEST)) status = OUT_OF_RANGE;
        R[i] = truncf(A[i]) + 0; }""",
    "any": "{ int any = 0; EACH any |= A[i] != 0; EACH R[i] = any; }",
    "check": "if (A[0] != B[0]) return OTHER_BRANCH;",
    "commit": "if (status) return status;",
    "pick": """EACH {
        int inside = A[i] >= 0 && A[i] < op[4];
        if (!inside) status = OUT_OF_RANGE;
        R[i] = inside ? registers[tables[op[3] + (int)A[i]] * lanes + i] : 0; }""",
}
for _name in TYPES.values():  # the operands are the slot, the offset and the environments' stride
    _ELEMENT = f"(({_name} *)slots[op[2]])[op[3] + (int64_t)i * op[4]]"
    _SPECIAL[f"load {_name}"] = f"EACH R[i] = {_ELEMENT};"
    _SPECIAL[f"store {_name}"] = f"EACH {_ELEMENT} = R[i];"
OPCODES = {name: code for code, name in enumerate([*_CHEAP, *_DEAR, *_SPECIAL])}


def _source() -> str:
    read = "float a = A[i], b = B[i], c = C[i];"
    cases = {
        **{name: f"BLOCKS {{ {read} R[i] = {body}; }}" for name, body in _CHEAP.items()},
        **{name: f"EACH {{ {read} R[i] = {body}; }}" for name, body in _DEAR.items()},
        **_SPECIAL,
    }
    switch = "\n".join(f"case {OPCODES[name]}: {body} break;" for name, body in cases.items())
    return f"""
#include <math.h>
#include <stdint.h>
enum {{ OTHER_BRANCH = {OTHER_BRANCH}, OUT_OF_RANGE = {OUT_OF_RANGE} }};
#define LARGEST {LARGEST_INTEGER}
#define EACH for (int i = 0; i < envs; i++)
#define BLOCKS for (int64_t start = 0; start < lanes; start += {WIDTH}) \\
    _Pragma("omp simd") for (int64_t i = start; i < start + {WIDTH}; i++)
#define R (registers + op1 * lanes)
#define A (registers + op2 * lanes)
#define B (registers + op3 * lanes)
#define C (registers + op4 * lanes)
int replay(const int *op, int64_t count, const int *tables, float *registers, int64_t envs,
           int64_t lanes, void **slots) {{
    int status = {DONE};
    for (; count--; op += 5) {{
        const int64_t op1 = op[1], op2 = op[2], op3 = op[3], op4 = op[4];
        switch (op[0]) {{ {switch} }}
    }}
    return status;
}}
"""


def load_kernel() -> Any:
    """A compiler is required even if the cache is warm, so that no result depends on the cache."""
    names = [os.environ["CC"]] if os.environ.get("CC") else ["cc", "gcc", "clang"]
    found = [name for name in names if shutil.which(shlex.split(name)[0])]
    if not found:
        raise Unsupported(f"no C compiler was found (looked for {', '.join(names)})")
    return _load(found[0], cache_folder())


@functools.cache
def _load(compiler: str, folder: Path) -> Any:
    flags = ["-O2", "-shared", "-fPIC", "-fopenmp-simd"]
    flags += ["-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"]
    if torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        flags += ["-mavx2", "-mfma"]
    command, source = [*shlex.split(compiler), *flags], _source()
    system = (platform.system(), platform.machine(), platform.libc_ver())
    key = _digest(repr((command, source, system)).encode())
    # A file's name ends in the digest of its content, so a damaged one is never loaded.
    with suppress(OSError):
        for path in folder.glob(f"vmas-{key}-*.so"):
            if path.stem.endswith(_digest(path.read_bytes())):
                return _open(path)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(dir=folder)
    except OSError:
        scratch = tempfile.TemporaryDirectory()
    with scratch as name:
        built = Path(name) / "kernel.so"
        try:
            command += ["-x", "c", "-", "-o", str(built), "-lm"]
            subprocess.run(command, input=source, text=True, capture_output=True, check=True)
            with suppress(OSError):
                built = built.replace(folder / f"vmas-{key}-{_digest(built.read_bytes())}.so")
            return _open(built)
        except (OSError, subprocess.CalledProcessError) as error:
            reason = " ".join(str(getattr(error, "stderr", None) or error).split())[:120]
            raise Unsupported(f"the C compiler {compiler} failed ({reason})") from None


def _open(path: Path) -> Any:
    replay = ctypes.CDLL(str(path.resolve())).replay
    pointer, count = ctypes.c_void_p, ctypes.c_int64
    replay.argtypes = [pointer, count, pointer, pointer, count, count, pointer]
    return replay


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
