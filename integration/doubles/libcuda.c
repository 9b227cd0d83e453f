/* A stand-in for libcuda.so.1, whose cuInit is a client of the stand-in control daemon. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { NO_DEVICE = 100, MPS_CONNECTION_FAILED = 805 };

int cuInit(unsigned flags) {
    (void)flags;
    const char *directory = getenv("CUDA_MPS_PIPE_DIRECTORY");
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    snprintf(address.sun_path, sizeof address.sun_path, "%s/control", directory ? directory : "");
    if (!directory || connect(fd, (struct sockaddr *)&address, sizeof address) != 0) {
        close(fd);
        return NO_DEVICE; /* it went on without MPS, and there is no GPU */
    }
    char reply[4096] = "";
    if (send(fd, "CLIENT", 6, MSG_NOSIGNAL) < 0 || recv(fd, reply, sizeof reply - 1, 0) <= 0) {
        close(fd);
        return MPS_CONNECTION_FAILED;
    }
    return atoi(reply); /* fd stays open: the process is a client until it exits */
}
