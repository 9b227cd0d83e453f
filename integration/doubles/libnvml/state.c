/* The state files, handles, the call log and injected faults. */
#include "stand_in.h"

#include <limits.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

_Atomic int sessions;

static void path_of(int gpu, const char *name, char path[PATH_MAX]) {
    const char *root = getenv("FAKE_NVML_DIR");
    if (!root) root = "/nonexistent";
    if (gpu == NONE) snprintf(path, PATH_MAX, "%s/%s", root, name);
    else snprintf(path, PATH_MAX, "%s/gpu%d/%s", root, gpu, name);
}

FILE *open_state(int gpu, const char *name, const char *mode) {
    char path[PATH_MAX];
    path_of(gpu, name, path);
    return fopen(path, mode);
}

bool read_text(int gpu, const char *name, char text[TEXT]) {
    text[0] = '\0';
    FILE *file = open_state(gpu, name, "re");
    if (!file) return false;
    bool found = fgets(text, TEXT, file);
    fclose(file);
    text[strcspn(text, "\n")] = '\0';
    return found;
}

long read_number(int gpu, const char *name, long otherwise) {
    char text[TEXT];
    return read_text(gpu, name, text) ? atol(text) : otherwise;
}

Result write_text(int gpu, const char *name, const char *text) {
    char path[PATH_MAX], scratch[PATH_MAX];
    path_of(gpu, name, path);
    path_of(gpu, ".XXXXXX", scratch);
    int fd = mkstemp(scratch);
    if (fd < 0) return UNKNOWN;
    bool written = fchmod(fd, 0666) == 0 && write(fd, text, strlen(text)) >= 0;
    close(fd);
    return written && rename(scratch, path) == 0 ? SUCCESS : UNKNOWN;
}

Result write_number(int gpu, const char *name, long number) {
    char text[TEXT];
    snprintf(text, TEXT, "%ld\n", number);
    return write_text(gpu, name, text);
}

void sleep_ms(long ms) {
    struct timespec left = {ms / 1000, ms % 1000 * 1000000};
    while (ms > 0 && nanosleep(&left, &left) != 0) {}
}

/* A handle is an address in this array, since Go checks that pointers are real. */
static char handles[COMPUTE_INSTANCE + 1][MAX_GPUS][MAX_INSTANCES][MAX_COMPUTE];

Handle handle_of(Target target) {
    return &handles[target.kind][target.gpu][target.instance][target.compute];
}

static Target target_of(Handle handle) {
    uintptr_t offset = (uintptr_t)handle - (uintptr_t)handles;
    if (offset >= sizeof handles) return (Target){.gpu = NONE};
    return (Target){
        .kind = offset / sizeof handles[0],
        .gpu = offset / sizeof handles[0][0] % MAX_GPUS,
        .instance = offset / MAX_COMPUTE % MAX_INSTANCES,
        .compute = offset % MAX_COMPUTE,
    };
}

static void log_call(const char *function, int gpu, long argument) {
    FILE *log = open_state(NONE, "calls", "ae");
    if (!log) return;
    fprintf(log, "%d %s %d %ld\n", getpid(), function, gpu, argument);
    fclose(log);
}

static Result injected(int gpu, const char *function) {
    char name[2 * TEXT], fault[TEXT];
    snprintf(name, sizeof name, "fault.%s", function);
    while (read_text(gpu, name, fault) && strcmp(fault, "hang") == 0) sleep_ms(10);
    return atoi(fault);
}

Result begin(const char *function, int gpu, long argument) {
    char plain[TEXT]; /* without _v2 and the like */
    snprintf(plain, TEXT, "%.*s", (int)strcspn(function, "_"), function);
    log_call(plain, gpu, argument);
    TRY(injected(NONE, plain));
    if (!sessions && strcmp(plain, "nvmlInit") != 0) return UNINITIALIZED;
    if (gpu == NONE) return SUCCESS;
    TRY(injected(gpu, plain));
    return read_number(gpu, "lost", 0) ? GPU_IS_LOST : SUCCESS;
}

Result begin_on(const char *function, Handle handle, int kinds, long argument, Target *target) {
    *target = target_of(handle);
    TRY(begin(function, target->gpu, argument));
    bool valid = target->kind & kinds && (target->kind == GPU || partition_exists(*target));
    return valid ? SUCCESS : INVALID_ARGUMENT;
}

/* Close a call that changed MIG state. This is where a test stops a caller between two steps. */
Result changed(Result result) {
    long left = read_number(NONE, "pause_after", 0);
    if (left > 1) write_number(NONE, "pause_after", left - 1);
    if (left == 1) log_call("paused", NONE, NONE);
    while (left == 1 && read_number(NONE, "pause_after", 0) == 1) sleep_ms(10);
    return result;
}

static bool is_alive(unsigned pid) {
    char path[TEXT], line[512];
    snprintf(path, TEXT, "/proc/%u/stat", pid);
    FILE *file = fopen(path, "re");
    if (!file) return false;
    line[fread(line, 1, sizeof line - 1, file)] = 0; /* the name may hold a newline */
    const char *name_end = strrchr(line, ')');
    fclose(file);
    return name_end && name_end[2] != 'Z';
}

/* How many processes of a list are alive on the target. The first `room` go `into`. */
unsigned live_processes(Target target, const char *list, ProcessInfo *into, unsigned room) {
    FILE *file = open_state(target.gpu, list, "re");
    if (!file) return 0;
    unsigned count = 0, pid;
    long long mib;
    int instance;
    while (fscanf(file, "%u %lld %d", &pid, &mib, &instance) == 3) {
        if (!is_alive(pid) || (target.kind != GPU && instance != target.instance)) continue;
        unsigned long long bytes = mib == NONE ? ULLONG_MAX : (unsigned long long)mib << 20;
        if (count < room) into[count] = (ProcessInfo){pid, bytes, instance, instance < 0 ? NONE : 0};
        count++;
    }
    fclose(file);
    return count;
}
