"""A real CUDA job on device 0, through libcuda. Each line of stdin is answered with one number.

multiprocessors   how many it may use; under MPS this reflects the thread percentage
allocate MIB      take up to so much more memory, and say how many MiB it got
work              write to the GPU's memory and read it back; 0, or CUDA's error code
"""

import ctypes
import sys

MULTIPROCESSOR_COUNT, OUT_OF_MEMORY = 16, 2
MIB, STEP_MIB = 1 << 20, 64

cuda = ctypes.CDLL("libcuda.so.1")
device, context, blocks = ctypes.c_int(), ctypes.c_void_p(), []


def call(function, *arguments):
    if code := getattr(cuda, function)(*arguments):
        sys.exit(f"{function} returned {code}")


def multiprocessors():
    count = ctypes.c_int()
    call("cuDeviceGetAttribute", ctypes.byref(count), MULTIPROCESSOR_COUNT, device)
    return count.value


def allocate(most_mib):
    if not context:
        call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
        call("cuCtxSetCurrent", context)
    for got_mib in range(0, most_mib, STEP_MIB):
        block = ctypes.c_uint64()
        code = cuda.cuMemAlloc_v2(ctypes.byref(block), ctypes.c_size_t(STEP_MIB * MIB))
        if code == OUT_OF_MEMORY:
            return got_mib
        if code:
            sys.exit(f"cuMemAlloc returned {code}")
        blocks.append(block)
    return most_mib


def work():
    byte, one = ctypes.c_ubyte(), ctypes.c_size_t(1)
    return (
        cuda.cuMemsetD8_v2(blocks[0], ctypes.c_ubyte(7), one)
        or cuda.cuMemcpyDtoH_v2(ctypes.byref(byte), blocks[0], one)
        or byte.value - 7
    )


call("cuInit", 0)
call("cuDeviceGet", ctypes.byref(device), 0)
for name, *numbers in map(str.split, sys.stdin):
    order = {"multiprocessors": multiprocessors, "allocate": allocate, "work": work}[name]
    print(order(*map(int, numbers)), flush=True)
