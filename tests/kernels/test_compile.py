"""The Triton kernels compile for the A100 and the H100, with or without a GPU here."""

import os
import subprocess
import sys

import pytest

POINTERS = {"indptr": "*i64"} | dict.fromkeys(["rows", "cols", "sources", "stamps"], "*i32")
INTEGERS = {"count", "width", "now"}
FLOATS = {"rate", "momentum", "l2", "shrink", "keep", "gain", "epsilon"}


def compile_all(capability):
    import triton
    from triton.backends.compiler import GPUTarget

    from distrec.kernels import cuda

    for name in sorted(name for name in vars(cuda) if name.endswith("_kernel")):
        kernel = getattr(cuda, name)
        for adaptive in [False, True][: 1 + ("ADAPTIVE" in kernel.arg_names)]:
            known = {"ENTRIES": cuda.ENTRIES, "COLUMNS": cuda.COLUMNS, "ADAPTIVE": adaptive}
            types = POINTERS | dict.fromkeys(INTEGERS, "i32") | dict.fromkeys(FLOATS, "fp32")
            types |= dict.fromkeys(known, "constexpr")
            source = triton.compiler.ASTSource(
                kernel,
                {arg: types.get(arg, "*fp32") for arg in kernel.arg_names},
                {arg: value for arg, value in known.items() if arg in kernel.arg_names},
            )
            compiled = triton.compile(source, GPUTarget("cuda", capability, 32))
            print(
                name,
                f".target sm_{capability}" in compiled.asm["ptx"],
                len(compiled.asm["cubin"]) > 0,
            )


@pytest.mark.slow
@pytest.mark.parametrize("capability", [80, 90])
def test_kernels_compile(capability):
    pytest.importorskip("triton")
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    output = subprocess.check_output(
        [sys.executable, __file__, str(capability)], env=environment, text=True
    )
    kernels = ["catch_up", "sampled_dots", "update", "update", "weighted_sums"]
    assert output.splitlines() == [f"{name}_kernel True True" for name in kernels]


if __name__ == "__main__":
    compile_all(int(sys.argv[1]))
