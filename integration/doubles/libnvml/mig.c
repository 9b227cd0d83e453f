/* MIG, as NVML's reference describes it: a pending mode, placements that may not overlap, and
 * "in use" for whatever still holds a process or a compute instance. Callers that change one
 * GPU's partitions are expected to take turns.
 */
#include "stand_in.h"

#include <string.h>

/* nvml.h has 18 NVML_GPU_INSTANCE_PROFILE_*; a later driver has more. Then the slices of each
 * NVML_COMPUTE_INSTANCE_PROFILE_*. */
enum { PROFILE_NUMBERS = 20, COMPUTE_NUMBERS = 8, MULTIPROCESSORS_PER_SLICE = 14 };
static const unsigned compute_slices[COMPUTE_NUMBERS] = {1, 2, 3, 4, 7, 8, 6, 0};

typedef struct {
    unsigned number, id, slices, size, places, max_count, memory_mib;
    char name[32];
} Profile;

typedef struct {
    bool exists;
    unsigned profile_id, start;
    unsigned compute[MAX_COMPUTE]; /* the slices of each compute instance, by id; 0 for none */
} Instance;

typedef struct { Instance by_id[MAX_INSTANCES]; } Partitions;
typedef struct { unsigned start, size; } Placement;
typedef enum { BY_NUMBER, BY_ID } Key;

static bool mig_capable(int gpu) { return read_number(gpu, "mig_mode", NONE) != NONE; }
bool mig_enabled(int gpu) { return read_number(gpu, "mig_mode", NONE) == 1; }

static bool find_profile(int gpu, Key key, unsigned wanted, Profile *p) {
    FILE *file = open_state(gpu, "mig_profiles", "re");
    if (!file) return false;
    bool found = false;
    while (!found && fscanf(file, "%u %u %u %u %u %u %u %31s", &p->number, &p->id, &p->slices,
                            &p->size, &p->places, &p->max_count, &p->memory_mib, p->name) == 8)
        found = (key == BY_ID ? p->id : p->number) == wanted;
    fclose(file);
    return found;
}

static Partitions load(int gpu) {
    Partitions all = {0};
    FILE *file = open_state(gpu, "mig_instances", "re");
    if (!file) return all;
    Instance one = {.exists = true};
    unsigned id;
    char digits[MAX_COMPUTE + 1];
    while (fscanf(file, "%u %u %u %8s", &id, &one.profile_id, &one.start, digits) == 4) {
        for (int each = 0; each < MAX_COMPUTE; each++) one.compute[each] = digits[each] - '0';
        all.by_id[id % MAX_INSTANCES] = one;
    }
    fclose(file);
    return all;
}

static Result save(int gpu, const Partitions *all) {
    char text[MAX_INSTANCES * TEXT] = "", *end = text;
    for (int id = 0; id < MAX_INSTANCES; id++) {
        const Instance *one = &all->by_id[id];
        if (!one->exists) continue;
        end += sprintf(end, "%d %u %u ", id, one->profile_id, one->start);
        for (int each = 0; each < MAX_COMPUTE; each++) *end++ = '0' + one->compute[each];
        *end++ = '\n';
    }
    return changed(write_text(gpu, "mig_instances", text));
}

static Instance instance_at(Target at) { return load(at.gpu).by_id[at.instance]; }

static Profile profile_at(Target at) {
    Profile profile = {0};
    find_profile(at.gpu, BY_ID, instance_at(at).profile_id, &profile);
    return profile;
}

static unsigned slices_in_use(Instance one) {
    unsigned sum = 0;
    for (int each = 0; each < MAX_COMPUTE; each++) sum += one.compute[each];
    return sum;
}

static bool is_busy(Target at) { return live_processes(at, "processes", NULL, 0) > 0; }

bool partition_exists(Target at) {
    if (at.instance >= MAX_INSTANCES || at.compute >= MAX_COMPUTE) return false;
    Instance one = instance_at(at);
    return one.exists && (at.kind == GPU_INSTANCE || one.compute[at.compute]);
}

void mig_uuid(Target at, char text[TEXT]) {
    snprintf(text, TEXT, "MIG-%04x%02x%02x-0000-4000-8000-000000000000", at.gpu, at.instance,
             at.compute);
}

long mig_memory_mib(Target at) { return profile_at(at).memory_mib; }

void append_mig_name(Target at, char text[TEXT]) {
    size_t used = strlen(text);
    snprintf(text + used, TEXT - used, " MIG %s", profile_at(at).name);
}

/* The mode */

API Result nvmlDeviceGetMigMode(Handle device, unsigned *current, unsigned *pending) {
    BEGIN(device, GPU);
    if (!mig_capable(at.gpu)) return NOT_SUPPORTED;
    *current = mig_enabled(at.gpu);
    *pending = read_number(at.gpu, "mig_pending", 0);
    return SUCCESS;
}

API Result nvmlDeviceSetMigMode(Handle device, unsigned mode, Result *activation) {
    BEGIN_WITH(device, GPU, mode);
    if (!mig_capable(at.gpu)) return NOT_SUPPORTED;
    if (mode > 1 || !activation) return INVALID_ARGUMENT;
    TRY(write_number(at.gpu, "mig_pending", mode));
    if (mode == mig_enabled(at.gpu)) *activation = SUCCESS;
    else if (is_busy(at)) *activation = IN_USE;
    else if (!(*activation = read_number(at.gpu, "mig_activation", SUCCESS))) {
        TRY(write_text(at.gpu, "mig_instances", ""));
        TRY(write_number(at.gpu, "mig_mode", mode));
    }
    return changed(SUCCESS);
}

/* GPU instances */

typedef struct {
    unsigned id, peer_to_peer, slices, max_count, multiprocessors;
    unsigned copy_engines, decoders, encoders, jpeg_engines, ofa_engines;
    unsigned long long memory_mib;
} ProfileInfo;

API Result nvmlDeviceGetGpuInstanceProfileInfo(Handle device, unsigned number, ProfileInfo *info) {
    Profile p;
    BEGIN_WITH(device, GPU, number);
    if (number >= PROFILE_NUMBERS) return INVALID_ARGUMENT;
    bool hidden = read_number(NONE, "profiles_need_mig_mode", 0) && !mig_enabled(at.gpu);
    if (hidden || !find_profile(at.gpu, BY_NUMBER, number, &p)) return NOT_SUPPORTED;
    *info = (ProfileInfo){
        .id = p.id,
        .slices = p.slices,
        .max_count = p.max_count,
        .multiprocessors = p.slices * MULTIPROCESSORS_PER_SLICE,
        .copy_engines = p.slices,
        .memory_mib = p.memory_mib,
    };
    return SUCCESS;
}

static Result usable_profile(int gpu, unsigned id, Profile *profile) {
    if (!mig_enabled(gpu)) return NOT_SUPPORTED;
    return find_profile(gpu, BY_ID, id, profile) ? SUCCESS : INVALID_ARGUMENT;
}

static unsigned cells(unsigned start, unsigned size) { return ((1u << size) - 1) << start; }

/* A GPU has one optical flow engine, and ALL_ME leaves room for NO_ME profiles alone. */
static bool engines_clash(Profile a, Profile b) {
    bool both_have_ofa = strstr(a.name, "+me") && strstr(b.name, "+me");
    return both_have_ofa || (strstr(a.name, "+me.all") && !strstr(b.name, "-me"));
}

/* Create an instance at the first free place from `first` to `last`. */
static Result create(int gpu, Profile wanted, unsigned first, unsigned last, Handle *instance) {
    Partitions all = load(gpu);
    unsigned taken = 0, alike = 0, id = 1;
    for (Instance *one = all.by_id; one < all.by_id + MAX_INSTANCES; one++) {
        Profile p;
        if (!one->exists || !find_profile(gpu, BY_ID, one->profile_id, &p)) continue;
        if (engines_clash(p, wanted) || engines_clash(wanted, p)) return INSUFFICIENT_RESOURCES;
        taken |= cells(one->start, p.size);
        alike += p.id == wanted.id;
    }
    while (all.by_id[id].exists) id++;
    for (unsigned start = first; start <= last && alike < wanted.max_count; start += wanted.size) {
        if (taken & cells(start, wanted.size)) continue;
        all.by_id[id] = (Instance){.exists = true, .profile_id = wanted.id, .start = start};
        *instance = handle_of((Target){GPU_INSTANCE, gpu, id, 0});
        return save(gpu, &all);
    }
    return INSUFFICIENT_RESOURCES;
}

API Result nvmlDeviceCreateGpuInstance(Handle device, unsigned profile_id, Handle *instance) {
    Profile p;
    BEGIN_WITH(device, GPU, profile_id);
    TRY(usable_profile(at.gpu, profile_id, &p));
    return create(at.gpu, p, 0, (p.places - 1) * p.size, instance);
}

API Result nvmlDeviceCreateGpuInstanceWithPlacement(Handle device, unsigned profile_id,
                                                    const Placement *place, Handle *instance) {
    Profile p;
    BEGIN_WITH(device, GPU, profile_id);
    TRY(usable_profile(at.gpu, profile_id, &p));
    if (place->size != p.size || place->start % p.size || place->start / p.size >= p.places)
        return INVALID_ARGUMENT;
    return create(at.gpu, p, place->start, place->start, instance);
}

API Result nvmlDeviceGetGpuInstancePossiblePlacements_v2(Handle device, unsigned profile_id,
                                                         Placement *places, unsigned *count) {
    Profile p;
    BEGIN_WITH(device, GPU, profile_id);
    if (!find_profile(at.gpu, BY_ID, profile_id, &p)) return NOT_SUPPORTED;
    for (*count = 0; *count < p.places; ++*count)
        if (places) places[*count] = (Placement){*count * p.size, p.size};
    return SUCCESS;
}

API Result nvmlGpuInstanceDestroy(Handle instance) {
    BEGIN(instance, GPU_INSTANCE);
    Partitions all = load(at.gpu);
    if (slices_in_use(all.by_id[at.instance]) || is_busy(at)) return IN_USE;
    all.by_id[at.instance].exists = false;
    return save(at.gpu, &all);
}

API Result nvmlDeviceGetGpuInstances(Handle device, unsigned profile_id, Handle *instances,
                                     unsigned *count) {
    Profile p;
    BEGIN_WITH(device, GPU, profile_id);
    TRY(usable_profile(at.gpu, profile_id, &p));
    Partitions all = load(at.gpu);
    *count = 0;
    for (int id = 0; id < MAX_INSTANCES; id++)
        if (all.by_id[id].exists && all.by_id[id].profile_id == profile_id)
            instances[(*count)++] = handle_of((Target){GPU_INSTANCE, at.gpu, id, 0});
    return SUCCESS;
}

static Result look_up(Target wanted, Handle *found) {
    if (!mig_enabled(wanted.gpu)) return NOT_SUPPORTED;
    if (wanted.instance < 0 || wanted.compute < 0 || !partition_exists(wanted)) return NOT_FOUND;
    *found = handle_of(wanted);
    return SUCCESS;
}

API Result nvmlDeviceGetGpuInstanceById(Handle device, unsigned id, Handle *instance) {
    BEGIN_WITH(device, GPU, id);
    return look_up((Target){GPU_INSTANCE, at.gpu, id, 0}, instance);
}

static Handle parent_of(Target at) { return handle_of((Target){GPU, at.gpu, 0, 0}); }

typedef struct { Handle device; unsigned id, profile_id; Placement place; } InstanceInfo;

API Result nvmlGpuInstanceGetInfo(Handle instance, InstanceInfo *info) {
    BEGIN(instance, GPU_INSTANCE);
    Profile p = profile_at(at);
    *info = (InstanceInfo){parent_of(at), at.instance, p.id, {instance_at(at).start, p.size}};
    return SUCCESS;
}

/* Compute instances. A compute profile's id is its number. */

static Result compute_profile(Target at, unsigned number, unsigned *slices) {
    if (number >= COMPUTE_NUMBERS) return INVALID_ARGUMENT;
    *slices = compute_slices[number];
    unsigned whole = profile_at(at).slices;
    return *slices && (*slices == whole || 2 * *slices <= whole + 1) ? SUCCESS : NOT_SUPPORTED;
}

typedef struct {
    unsigned id, slices, max_count, multiprocessors;
    unsigned copy_engines, decoders, encoders, jpeg_engines, ofa_engines;
} ComputeProfileInfo;

API Result nvmlGpuInstanceGetComputeInstanceProfileInfo(Handle instance, unsigned number,
                                                        unsigned engines, ComputeProfileInfo *info) {
    unsigned slices;
    BEGIN_WITH(instance, GPU_INSTANCE, number);
    if (engines != 0) return INVALID_ARGUMENT;
    TRY(compute_profile(at, number, &slices));
    unsigned whole = profile_at(at).slices;
    *info = (ComputeProfileInfo){
        .id = number,
        .slices = slices,
        .max_count = whole / slices,
        .multiprocessors = slices * MULTIPROCESSORS_PER_SLICE,
        .copy_engines = whole,
    };
    return SUCCESS;
}

API Result nvmlGpuInstanceCreateComputeInstance(Handle instance, unsigned profile_id,
                                                Handle *compute) {
    unsigned slices, id = 0;
    BEGIN_WITH(instance, GPU_INSTANCE, profile_id);
    TRY(compute_profile(at, profile_id, &slices));
    Partitions all = load(at.gpu);
    Instance *one = &all.by_id[at.instance];
    if (slices_in_use(*one) + slices > profile_at(at).slices) return INSUFFICIENT_RESOURCES;
    while (one->compute[id]) id++;
    one->compute[id] = slices;
    *compute = handle_of((Target){COMPUTE_INSTANCE, at.gpu, at.instance, id});
    return save(at.gpu, &all);
}

API Result nvmlComputeInstanceDestroy(Handle compute) {
    BEGIN(compute, COMPUTE_INSTANCE);
    if (is_busy(at)) return IN_USE;
    Partitions all = load(at.gpu);
    all.by_id[at.instance].compute[at.compute] = 0;
    return save(at.gpu, &all);
}

API Result nvmlGpuInstanceGetComputeInstances(Handle instance, unsigned profile_id,
                                              Handle *computes, unsigned *count) {
    unsigned slices;
    BEGIN_WITH(instance, GPU_INSTANCE, profile_id);
    TRY(compute_profile(at, profile_id, &slices));
    Instance one = instance_at(at);
    *count = 0;
    for (int id = 0; id < MAX_COMPUTE; id++)
        if (one.compute[id] == slices)
            computes[(*count)++] = handle_of((Target){COMPUTE_INSTANCE, at.gpu, at.instance, id});
    return SUCCESS;
}

API Result nvmlGpuInstanceGetComputeInstanceById(Handle instance, unsigned id, Handle *compute) {
    BEGIN_WITH(instance, GPU_INSTANCE, id);
    return look_up((Target){COMPUTE_INSTANCE, at.gpu, at.instance, id}, compute);
}

typedef struct { Handle device, instance; unsigned id, profile_id; Placement place; } ComputeInfo;

API Result nvmlComputeInstanceGetInfo_v2(Handle compute, ComputeInfo *info) {
    BEGIN(compute, COMPUTE_INSTANCE);
    unsigned slices = instance_at(at).compute[at.compute], number = 0;
    while (compute_slices[number] != slices) number++;
    Handle instance = handle_of((Target){GPU_INSTANCE, at.gpu, at.instance, 0});
    *info = (ComputeInfo){parent_of(at), instance, at.compute, number, {at.compute * slices, slices}};
    return SUCCESS;
}

/* MIG devices: one for each compute instance */

static unsigned max_devices(int gpu) {
    Profile smallest;
    return mig_enabled(gpu) && find_profile(gpu, BY_NUMBER, 0, &smallest) ? smallest.max_count : 0;
}

API Result nvmlDeviceGetMaxMigDeviceCount(Handle device, unsigned *count) {
    BEGIN(device, GPU);
    *count = max_devices(at.gpu);
    return SUCCESS;
}

API Result nvmlDeviceGetMigDeviceHandleByIndex(Handle device, unsigned index, Handle *found) {
    BEGIN_WITH(device, GPU, index);
    if (!mig_capable(at.gpu)) return NOT_SUPPORTED;
    if (index >= max_devices(at.gpu)) return INVALID_ARGUMENT;
    Partitions all = load(at.gpu);
    for (int id = 0; id < MAX_INSTANCES; id++)
        for (int each = 0; each < MAX_COMPUTE; each++)
            if (all.by_id[id].compute[each] && index-- == 0)
                return look_up((Target){MIG_DEVICE, at.gpu, id, each}, found);
    return NOT_FOUND;
}

API Result nvmlDeviceIsMigDeviceHandle(Handle device, unsigned *answer) {
    BEGIN(device, GPU | MIG_DEVICE);
    *answer = at.kind == MIG_DEVICE;
    return SUCCESS;
}

API Result nvmlDeviceGetDeviceHandleFromMigDeviceHandle(Handle device, Handle *parent) {
    BEGIN(device, MIG_DEVICE);
    *parent = parent_of(at);
    return SUCCESS;
}

API Result nvmlDeviceGetGpuInstanceId(Handle device, unsigned *id) {
    BEGIN(device, GPU | MIG_DEVICE);
    *id = at.instance;
    return at.kind == MIG_DEVICE ? SUCCESS : NOT_SUPPORTED;
}

API Result nvmlDeviceGetComputeInstanceId(Handle device, unsigned *id) {
    BEGIN(device, GPU | MIG_DEVICE);
    *id = at.compute;
    return at.kind == MIG_DEVICE ? SUCCESS : NOT_SUPPORTED;
}

typedef struct {
    unsigned multiprocessors, copy_engines, decoders, encoders, jpeg_engines, ofa_engines;
    unsigned gpu_slices, compute_slices;
    unsigned long long memory_mib;
} Attributes;

API Result nvmlDeviceGetAttributes_v2(Handle device, Attributes *attributes) {
    BEGIN(device, GPU | MIG_DEVICE);
    if (at.kind == GPU) return NOT_SUPPORTED;
    Profile p = profile_at(at);
    unsigned slices = instance_at(at).compute[at.compute];
    *attributes = (Attributes){
        .multiprocessors = slices * MULTIPROCESSORS_PER_SLICE,
        .copy_engines = p.slices,
        .gpu_slices = p.slices,
        .compute_slices = slices,
        .memory_mib = p.memory_mib,
    };
    return SUCCESS;
}
