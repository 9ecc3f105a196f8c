"""The Triton kernels compile for the A100 and the H100, with or without a GPU here."""

import os
import subprocess
import sys

import pytest

TYPES = {"indptr": "*i64"} | dict.fromkeys(["rows", "cols", "sources", "stamps", "now"], "*i32")
TYPES |= dict.fromkeys(["count", "height", "width"], "i32")


def compile_all(capability):
    import triton
    from triton.backends.compiler import GPUTarget

    from distrec.kernels import cuda

    for name in sorted(name for name in vars(cuda) if name.endswith("_kernel")):
        kernel = getattr(cuda, name)
        integers = [arg for arg in kernel.arg_names if TYPES.get(arg) == "i32"]
        for ones in [], integers:  # Triton turns an argument of 1 into a constant
            known = {arg: getattr(cuda, arg) for arg in kernel.arg_names if arg.isupper()}
            known |= dict.fromkeys(ones, 1)
            types = TYPES | dict.fromkeys(known, "constexpr")
            signature = {arg: types.get(arg, "*fp32") for arg in kernel.arg_names}
            source = triton.compiler.ASTSource(kernel, signature, known)
            built = triton.compile(source, GPUTarget("cuda", capability, 32)).asm
            print(name, f".target sm_{capability}" in built["ptx"], len(built["cubin"]) > 0)


@pytest.mark.slow
@pytest.mark.parametrize("capability", [80, 90])
def test_kernels_compile(capability):
    pytest.importorskip("triton")
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    output = subprocess.check_output(
        [sys.executable, __file__, str(capability)], env=environment, text=True
    )
    kernels = sorted(["catch_up", "sampled_dots", "update", "weighted_sums"] * 2)
    assert output.splitlines() == [f"{name}_kernel True True" for name in kernels]


if __name__ == "__main__":
    compile_all(int(sys.argv[1]))
