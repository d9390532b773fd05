"""`python -m lowgemm` is the `lowgemm` command."""

import ctypes
import os
import sys

import _lowgemm_command


def _unbind() -> None:
    """With OMP_PROC_BIND, importing the package has tied this thread to one of OpenMP's places."""
    try:
        openmp = ctypes.CDLL("libgomp.so.1", os.RTLD_NOLOAD)
    except OSError:
        return
    cpus: set[int] = set()
    for place in range(openmp.omp_get_num_places()):
        numbers = (ctypes.c_int * openmp.omp_get_place_num_procs(place))()
        openmp.omp_get_place_proc_ids(place, numbers)
        cpus.update(numbers)
    if cpus:
        os.sched_setaffinity(0, cpus)


if __name__ == "__main__":
    if sys.platform == "linux" and sys.argv[1:2] != ["verify"]:
        _unbind()
    _lowgemm_command.main()
