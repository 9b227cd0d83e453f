/* Sessions, whole GPUs, processes and events. */
#include "stand_in.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static Result give(const char *text, char *buffer, unsigned size) {
    if (strlen(text) >= size) return INSUFFICIENT_SIZE;
    strcpy(buffer, text);
    return SUCCESS;
}

static unsigned gpu_count(void) { return read_number(NONE, "gpu_count", 0); }

API Result nvmlInit_v2(void) {
    char version[TEXT];
    TRY(begin(__func__, NONE, NONE));
    if (!read_text(NONE, "driver_version", version)) return DRIVER_NOT_LOADED;
    if (!sessions) sleep_ms(read_number(NONE, "init_delay_ms", 0));
    sessions++;
    return SUCCESS;
}

API Result nvmlInitWithFlags(unsigned flags) {
    (void)flags;
    return nvmlInit_v2();
}

API Result nvmlShutdown(void) {
    TRY(begin(__func__, NONE, NONE));
    sessions--;
    return SUCCESS;
}

API const char *nvmlErrorString(Result result) {
    static _Thread_local char text[TEXT];
    snprintf(text, TEXT, "simulated error %d", result);
    return text;
}

API Result nvmlSystemGetDriverVersion(char *buffer, unsigned size) {
    char version[TEXT];
    TRY(begin(__func__, NONE, NONE));
    read_text(NONE, "driver_version", version);
    return give(version, buffer, size);
}

API Result nvmlSystemGetCudaDriverVersion(int *version) {
    TRY(begin(__func__, NONE, NONE));
    *version = 12040;
    return SUCCESS;
}

API Result nvmlDeviceGetCount_v2(unsigned *count) {
    TRY(begin(__func__, NONE, NONE));
    *count = gpu_count();
    return SUCCESS;
}

API Result nvmlDeviceGetHandleByIndex_v2(unsigned index, Handle *device) {
    TRY(begin(__func__, index, NONE));
    if (index >= gpu_count()) return INVALID_ARGUMENT;
    *device = handle_of((Target){GPU, index, 0, 0});
    return SUCCESS;
}

static void uuid_of(Target target, char text[TEXT]) {
    if (target.kind == GPU) read_text(target.gpu, "uuid", text);
    else mig_uuid(target, text);
}

static Target find_uuid(const char *uuid) {
    Target slice = {.kind = MIG_DEVICE};
    if (sscanf(uuid, "MIG-%4x%2x%2x", (unsigned *)&slice.gpu, (unsigned *)&slice.instance,
               (unsigned *)&slice.compute) == 3 && partition_exists(slice))
        return slice;
    for (unsigned gpu = 0; gpu < gpu_count(); gpu++) {
        char text[TEXT];
        read_text(gpu, "uuid", text);
        if (strcmp(text, uuid) == 0) return (Target){GPU, gpu, 0, 0};
    }
    return (Target){.gpu = NONE};
}

API Result nvmlDeviceGetHandleByUUID(const char *uuid, Handle *device) {
    Target found = find_uuid(uuid);
    TRY(begin(__func__, found.gpu, NONE));
    /* nvml.h: "if any GPU has fallen off the bus", since the search may open each of them. */
    for (unsigned gpu = 0; gpu < gpu_count(); gpu++)
        if (read_number(gpu, "lost", 0)) return GPU_IS_LOST;
    if (found.gpu == NONE) return NOT_FOUND;
    *device = handle_of(found);
    return SUCCESS;
}

API Result nvmlDeviceGetUUID(Handle device, char *buffer, unsigned size) {
    char uuid[TEXT];
    BEGIN(device, GPU | MIG_DEVICE);
    uuid_of(at, uuid);
    return give(uuid, buffer, size);
}

API Result nvmlDeviceGetName(Handle device, char *buffer, unsigned size) {
    char name[TEXT];
    BEGIN(device, GPU | MIG_DEVICE);
    read_text(at.gpu, "name", name);
    if (at.kind == MIG_DEVICE) append_mig_name(at, name);
    return give(name, buffer, size);
}

API Result nvmlDeviceGetMinorNumber(Handle device, unsigned *minor) {
    BEGIN(device, GPU);
    *minor = read_number(at.gpu, "minor", at.gpu);
    return SUCCESS;
}

typedef struct {
    char short_bus_id[16];
    unsigned domain, bus, device, device_id, subsystem_id;
    char bus_id[32];
} PciInfo;

API Result nvmlDeviceGetPciInfo_v3(Handle device, PciInfo *info) {
    BEGIN(device, GPU);
    unsigned char bus = 0x80 + at.gpu;
    unsigned device_id = read_number(at.gpu, "pci_device_id", 0x10de);
    /* No machine has this domain, so its sysfs says nothing about a simulated GPU. */
    *info = (PciInfo){.domain = 0xFA4E, .bus = bus, .device_id = device_id};
    snprintf(info->short_bus_id, sizeof info->short_bus_id, "FA4E:%02X:00.0", bus);
    snprintf(info->bus_id, sizeof info->bus_id, "0000FA4E:%02X:00.0", bus);
    return SUCCESS;
}

typedef struct { unsigned long long total, free, used; } Memory;

API Result nvmlDeviceGetMemoryInfo(Handle device, Memory *memory) {
    BEGIN(device, GPU | MIG_DEVICE);
    long long mib = at.kind == GPU ? read_number(at.gpu, "memory_mib", NONE) : mig_memory_mib(at);
    if (mib == NONE) return NOT_SUPPORTED;
    *memory = (Memory){mib << 20, mib << 20, 0};
    return SUCCESS;
}

typedef struct { unsigned gpu, memory; } Utilization;

API Result nvmlDeviceGetUtilizationRates(Handle device, Utilization *rates) {
    BEGIN(device, GPU);
    if (mig_enabled(at.gpu)) return NOT_SUPPORTED;
    *rates = (Utilization){read_number(at.gpu, "utilization", 0), 0};
    return SUCCESS;
}

API Result nvmlDeviceGetCudaComputeCapability(Handle device, int *major, int *minor) {
    BEGIN(device, GPU);
    *major = read_number(at.gpu, "compute_major", 0);
    *minor = read_number(at.gpu, "compute_minor", 0);
    return SUCCESS;
}

API Result nvmlDeviceGetComputeMode(Handle device, unsigned *mode) {
    BEGIN(device, GPU);
    *mode = read_number(at.gpu, "compute_mode", 0);
    return SUCCESS;
}

API Result nvmlDeviceSetComputeMode(Handle device, unsigned mode) {
    BEGIN_WITH(device, GPU, mode);
    if (mode > 3) return INVALID_ARGUMENT;
    if (mig_enabled(at.gpu)) return NOT_SUPPORTED;
    if (read_number(at.gpu, "ignores_compute_mode", 0)) return SUCCESS;
    return write_number(at.gpu, "compute_mode", mode);
}

static bool in_host_pid_namespace(void) {
    const char *host = getenv("FAKE_NVML_PID_NAMESPACE");
    struct stat own;
    return stat("/proc/self/ns/pid", &own) == 0 &&
           own.st_ino == (host ? strtoull(host, NULL, 10) : 0xEFFFFFFC);
}

/* `lists` ends with NULL. A caller in another PID namespace is told of nobody, with success. */
static Result list_processes(Target at, const char **lists, unsigned *count, ProcessInfo *infos) {
    unsigned room = infos ? *count : 0;
    for (*count = 0; *lists && in_host_pid_namespace(); lists++) {
        unsigned left = room > *count ? room - *count : 0;
        *count += live_processes(at, *lists, left ? infos + *count : NULL, left);
    }
    return *count > room ? INSUFFICIENT_SIZE : SUCCESS;
}

API Result nvmlDeviceGetComputeRunningProcesses_v3(Handle device, unsigned *count,
                                                   ProcessInfo *infos) {
    BEGIN(device, GPU | MIG_DEVICE);
    return list_processes(at, (const char *[]){"processes", "mps_clients", NULL}, count, infos);
}

API Result nvmlDeviceGetGraphicsRunningProcesses_v3(Handle device, unsigned *count,
                                                    ProcessInfo *infos) {
    BEGIN(device, GPU | MIG_DEVICE);
    return list_processes(at, (const char *[]){"graphics", NULL}, count, infos);
}

API Result nvmlDeviceGetMPSComputeRunningProcesses_v3(Handle device, unsigned *count,
                                                      ProcessInfo *infos) {
    BEGIN(device, GPU | MIG_DEVICE);
    if (read_number(at.gpu, "compute_major", 0) < 7) return NOT_SUPPORTED;
    return list_processes(at, (const char *[]){"mps_clients", NULL}, count, infos);
}

/* An event set delivers the lines that a GPU's `xids` file gains after the GPU is registered. */
enum { SINGLE_BIT_EVENT = 1, DOUBLE_BIT_EVENT = 2, XID_EVENT = 8 };
typedef struct { unsigned long long types[MAX_GPUS]; long offset[MAX_GPUS]; } EventSet;
typedef struct {
    Handle device;
    unsigned long long type, data;
    unsigned instance, compute;
} Event;

static bool next_event(EventSet *set, int gpu, Event *event) {
    char line[TEXT];
    FILE *file = open_state(gpu, "xids", "re");
    if (!file) return false;
    bool found = fseek(file, set->offset[gpu], SEEK_SET) == 0 && fgets(line, TEXT, file);
    if (found) {
        set->offset[gpu] = ftell(file);
        *event = (Event){handle_of((Target){GPU, gpu, 0, 0}), XID_EVENT, 0, NONE, NONE};
        sscanf(line, "%llu %llu %u %u", &event->data, &event->type, &event->instance,
               &event->compute);
    }
    fclose(file);
    return found;
}

API Result nvmlEventSetCreate(EventSet **set) {
    TRY(begin(__func__, NONE, NONE));
    *set = calloc(1, sizeof **set);
    return *set ? SUCCESS : UNKNOWN;
}

API Result nvmlEventSetFree(EventSet *set) {
    free(set);
    return begin(__func__, NONE, NONE);
}

API Result nvmlDeviceGetSupportedEventTypes(Handle device, unsigned long long *types) {
    BEGIN(device, GPU);
    *types = SINGLE_BIT_EVENT | DOUBLE_BIT_EVENT | XID_EVENT;
    return SUCCESS;
}

API Result nvmlDeviceRegisterEvents(Handle device, unsigned long long types, EventSet *set) {
    Event past;
    BEGIN(device, GPU);
    while (next_event(set, at.gpu, &past)) {}
    set->types[at.gpu] |= types;
    return SUCCESS;
}

API Result nvmlEventSetWait_v2(EventSet *set, Event *event, unsigned timeout_ms) {
    TRY(begin(__func__, NONE, NONE));
    for (unsigned waited_ms = 0;; waited_ms += 50) {
        for (int gpu = 0; gpu < MAX_GPUS; gpu++)
            while (set->types[gpu] && next_event(set, gpu, event))
                if (event->type & set->types[gpu]) return SUCCESS;
        if (waited_ms >= timeout_ms) return TIMEOUT;
        sleep_ms(50);
    }
}

enum { RECOVERY_ACTION_FIELD = 230, UNSIGNED_INT = 1 };
typedef struct {
    unsigned id, scope;
    long long timestamp, latency;
    unsigned type;
    Result result;
    unsigned long long value;
} Field;

/* Each field has a result of its own. */
API Result nvmlDeviceGetFieldValues(Handle device, int count, Field *fields) {
    BEGIN(device, GPU);
    long action = read_number(at.gpu, "recovery_action", NONE);
    for (Field *field = fields; field < fields + count; field++) {
        bool known = field->id == RECOVERY_ACTION_FIELD && action != NONE;
        field->result = known ? SUCCESS : NOT_SUPPORTED;
        field->type = UNSIGNED_INT;
        field->value = known ? action : 0;
    }
    return SUCCESS;
}
