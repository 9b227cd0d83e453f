"""A real CUDA job on device 0, through libcuda: cuda_job.py [UID].

Each line of stdin is an order, answered with `ok NUMBER` or `error CODE`. The first one connects.

multiprocessors   how many it may use; under MPS this reflects the thread percentage
free, total       MiB of GPU memory, as CUDA reports them
allocate MIB      take up to so much more memory, and say how many MiB it got
work              run a short kernel
stray             run a kernel that writes through a bad pointer
busy              work, answer, and run kernels without pause until the next order
rest              how that went: the longest time for one kernel, in ms
"""

import ctypes
import os
import select
import sys
import time
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p

MULTIPROCESSOR_COUNT, OUT_OF_MEMORY, PR_SET_DUMPABLE = 16, 2, 4
MIB, STEP_MIB = 1 << 20, 64
KERNEL_NS = 2_000_000
UNMAPPED = 8

# The driver compiles this, so the node needs no toolkit.
PTX = b"""
.version 6.0
.target sm_70
.address_size 64

.visible .entry occupy(.param .u64 duration_ns) {
    .reg .u64 %duration, %start, %elapsed;
    .reg .pred %over;
    ld.param.u64 %duration, [duration_ns];
    mov.u64 %start, %globaltimer;
AGAIN:
    mov.u64 %elapsed, %globaltimer;
    sub.u64 %elapsed, %elapsed, %start;
    setp.ge.u64 %over, %elapsed, %duration;
    @!%over bra AGAIN;
    ret;
}

.visible .entry store(.param .u64 address) {
    .reg .u64 %target;
    ld.param.u64 %target, [address];
    st.global.u64 [%target], %target;
    ret;
}
"""


class CudaError(Exception):
    pass


class Job:
    def __init__(self):
        self._cuda = ctypes.CDLL("libcuda.so.1")
        self._device, self._context, self._module = c_int(), c_void_p(), c_void_p()
        self._longest_s, self._failure = 0.0, None

    def serve(self, orders):
        for line in orders:
            order, *numbers = line.decode().split()
            try:
                self._connect()
                print("ok", getattr(self, order)(*map(int, numbers)) or 0, flush=True)
            except CudaError as error:
                print("error", error, flush=True)
            else:
                if order == "busy":
                    self._work_until_readable(orders)

    def multiprocessors(self):
        count = c_int()
        self._call("cuDeviceGetAttribute", byref(count), MULTIPROCESSOR_COUNT, self._device)
        return count.value

    def free(self):
        return self._memory_mib()[0]

    def total(self):
        return self._memory_mib()[1]

    def allocate(self, most_mib):
        for got_mib in range(0, most_mib, STEP_MIB):
            try:
                self._call("cuMemAlloc_v2", byref(c_uint64()), c_size_t(STEP_MIB * MIB))
            except CudaError as error:
                if error.args != (OUT_OF_MEMORY,):
                    raise
                return got_mib
        return most_mib

    def work(self):
        self._run(b"occupy", KERNEL_NS)

    busy = work

    def stray(self):
        self._run(b"store", UNMAPPED)

    def rest(self):
        if self._failure:
            raise self._failure
        self.work()
        return round(1000 * self._longest_s)

    def _work_until_readable(self, orders):
        try:
            while not select.select([orders], [], [], 0)[0]:
                began = time.monotonic()
                self.work()
                self._longest_s = max(self._longest_s, time.monotonic() - began)
        except CudaError as error:
            self._failure = error

    def _connect(self):
        if not self._context:
            self._call("cuInit", 0)
            self._call("cuDeviceGet", byref(self._device), 0)
            self._call("cuDevicePrimaryCtxRetain", byref(self._context), self._device)
            self._call("cuCtxSetCurrent", self._context)

    def _memory_mib(self):
        free, total = c_size_t(), c_size_t()
        self._call("cuMemGetInfo_v2", byref(free), byref(total))
        return free.value // MIB, total.value // MIB

    def _run(self, name, number):
        if not self._module:
            self._call("cuModuleLoadData", byref(self._module), PTX)
        kernel, argument = c_void_p(), c_uint64(number)
        self._call("cuModuleGetFunction", byref(kernel), self._module, name)
        one_thread, arguments = (1,) * 6, (c_void_p * 1)(ctypes.addressof(argument))
        self._call("cuLaunchKernel", kernel, *one_thread, 0, None, arguments, None)
        self._call("cuCtxSynchronize")

    def _call(self, function, *arguments):
        if code := getattr(self._cuda, function)(*arguments):
            raise CudaError(code)


if __name__ == "__main__":
    job = Job()
    for uid in map(int, sys.argv[1:]):  # only now: that user may be unable to reach this Python
        os.setuid(uid)
        ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 1, 0, 0, 0)  # as if that user had started it
    job.serve(sys.stdin.buffer.raw)  # unbuffered, so that select sees every order
