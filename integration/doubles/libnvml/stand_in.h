/* A stand-in for libnvidia-ml.so.1. All of its state is in text files under $FAKE_NVML_DIR, read
 * on every call, so that processes share it and a test can change it. ../nvml.py lists the files.
 */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>

#define API __attribute__((visibility("default")))

typedef enum {
    SUCCESS = 0,
    UNINITIALIZED = 1,
    INVALID_ARGUMENT = 2,
    NOT_SUPPORTED = 3,
    NOT_FOUND = 6,
    INSUFFICIENT_SIZE = 7,
    DRIVER_NOT_LOADED = 9,
    TIMEOUT = 10,
    GPU_IS_LOST = 15,
    IN_USE = 19,
    INSUFFICIENT_RESOURCES = 23,
    UNKNOWN = 999,
} Result;

enum { NONE = -1, MAX_GPUS = 128, MAX_INSTANCES = 16, MAX_COMPUTE = 8, TEXT = 96 };

/* What a handle stands for. The values are bits, so that a call can accept several kinds. */
typedef enum { GPU = 1, MIG_DEVICE = 2, GPU_INSTANCE = 4, COMPUTE_INSTANCE = 8 } Kind;
typedef struct { Kind kind; int gpu, instance, compute; } Target;
typedef void *Handle;

typedef struct {
    unsigned pid;
    unsigned long long used_bytes;
    unsigned instance, compute;
} ProcessInfo;

/* state.c. `gpu` is NONE for the node's own files. */
FILE *open_state(int gpu, const char *name, const char *mode);
bool read_text(int gpu, const char *name, char text[TEXT]);
long read_number(int gpu, const char *name, long otherwise);
Result write_text(int gpu, const char *name, const char *text);
Result write_number(int gpu, const char *name, long number);
void sleep_ms(long ms);
Handle handle_of(Target target);
Result begin(const char *function, int gpu, long argument);
Result begin_on(const char *function, Handle handle, int kinds, long argument, Target *target);
Result changed(Result result);
unsigned live_processes(Target target, const char *list, ProcessInfo *into, unsigned room);
extern _Atomic int sessions;

/* mig.c */
bool mig_enabled(int gpu);
bool partition_exists(Target target);
void mig_uuid(Target target, char text[TEXT]);
long mig_memory_mib(Target target);
void append_mig_name(Target target, char text[TEXT]);

/* device.c, for nvidia-smi */
API Result nvmlInit_v2(void);
API const char *nvmlErrorString(Result result);
API Result nvmlDeviceGetHandleByUUID(const char *uuid, Handle *device);
API Result nvmlDeviceSetComputeMode(Handle device, unsigned mode);

#define TRY(call) do { Result failed = (call); if (failed) return failed; } while (0)
/* Open a call: log it, apply injected faults, check the handle and declare `at` as its target. */
#define BEGIN_WITH(handle, kinds, argument) \
    Target at; TRY(begin_on(__func__, handle, kinds, argument, &at))
#define BEGIN(handle, kinds) BEGIN_WITH(handle, kinds, NONE)
