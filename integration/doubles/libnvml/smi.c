/* nvidia-smi, as far as NVIDIA's MPS daemon uses it: nvidia-smi -i UUID -c MODE */
#include "stand_in.h"

#include <string.h>

static const char *const modes[] = {"DEFAULT", "EXCLUSIVE_THREAD", "PROHIBITED", "EXCLUSIVE_PROCESS"};

static Result set_mode(const char *uuid, const char *name) {
    Handle device;
    unsigned mode = 0;
    while (mode < sizeof modes / sizeof *modes && strcmp(modes[mode], name) != 0) mode++;
    TRY(nvmlInit_v2());
    TRY(nvmlDeviceGetHandleByUUID(uuid, &device));
    return nvmlDeviceSetComputeMode(device, mode);
}

int main(int argc, char **argv) {
    if (argc != 5 || strcmp(argv[1], "-i") != 0 || strcmp(argv[3], "-c") != 0) {
        fputs("usage of this stand-in: nvidia-smi -i UUID -c MODE\n", stderr);
        return INVALID_ARGUMENT;
    }
    Result result = set_mode(argv[2], argv[4]);
    if (result) fprintf(stderr, "nvidia-smi: %s\n", nvmlErrorString(result));
    return result == UNKNOWN ? 255 : result;
}
