/* Preloaded into berthd. Counts and slows the large reads that checksum or merge an overlay. */
#include <stdio.h>
#include <string.h>

#include "preload.h"

enum { READS, DELAY_MS, IS_HELD };

static _Atomic int *shared;

__attribute__((constructor)) static void start(void)
{
    shared = shared_map();
}

ssize_t pread64(int fd, void *buf, size_t nbytes, off64_t offset)
{
    char link[32], path[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    if (nbytes >= 1 << 20 && readlink(link, path, sizeof path - 1) > 0 && strstr(path, ".qcow2")) {
        shared[READS]++;
        usleep(1000 * shared[DELAY_MS]);
        while (shared[IS_HELD])
            usleep(1000);
    }
    return REAL(pread64)(fd, buf, nbytes, offset);
}
