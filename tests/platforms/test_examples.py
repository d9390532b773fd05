"""The examples compile without a warning and print what arithmetic says they must."""

import shutil

import pytest
from programs import BUILDS, ROOT, run

STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Werror", f"-I{ROOT}/include"]
LINK = [f"-L{BUILDS['gcc']}", "-llowgemm", f"-Wl,-rpath,{BUILDS['gcc']}"]
OUTPUTS = {
    "executor.c": "256 256\n-512 -512\n",
    "experts.c": "2.310 34.948\n",
    "multiply.c": "64.5 128.25 192.125\n128.5 256.25 384.125\n",
    "stages.c": "256 256\n-512 -512\n",
}


@pytest.mark.parametrize("name", sorted(path.name for path in ROOT.glob("examples/*.c")))
def test_example(name, tmp_path):
    run("cc", "-std=c11", *STRICT, ROOT / "examples" / name, *LINK, "-o", tmp_path / "example")
    assert run(tmp_path / "example").stdout == OUTPUTS[name]


@pytest.mark.skipif(not shutil.which("c++"), reason="no C++ compiler")
def test_the_header_works_in_cpp(tmp_path):
    source = """
        #include <lowgemm.h>
        #include <cstring>
        int main() {
            lowgemm_info info{};
            info.struct_size = sizeof info;
            bool refused = lowgemm_describe(nullptr, &info) == LOWGEMM_INVALID;
            return !refused || std::strcmp(lowgemm_version(), LOWGEMM_VERSION) != 0;
        }
    """
    program = tmp_path / "program"
    run("c++", "-std=c++11", *STRICT, "-x", "c++", "-", *LINK, "-o", program, stdin=source)
    run(program)
