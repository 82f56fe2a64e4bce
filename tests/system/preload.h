/* The C side of preload.py. */
#pragma once

#include <dlfcn.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

static inline void *shared_map(void)
{
    const char *path = getenv("BERTH_TEST_SHARED");
    int file = path ? open(path, O_RDWR) : -1;
    void *shared = mmap(NULL, getpagesize(), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (shared == MAP_FAILED)
        abort();
    close(file);
    return shared;
}
