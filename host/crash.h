/* What a worker leaves when it crashes. Its stacks and registers may hold a guest's data, so a dump
 * has neither: only where the crash was, as addresses within the program and its libraries. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { HOST_CRASH_FORMAT = 0x31504d44, HOST_CRASH_FRAMES = 48, HOST_CRASH_MODULES = 128 };

struct host_crash_module {
    uint64_t base, size;
    uint32_t time_stamp, checksum; /* identify a build on Windows */
    uint8_t build_id[20];          /* identifies a build on Linux */
    char name[60];
};

/* A worker outlives its daemon, so another layout needs another format number. */
struct host_crash {
    uint32_t format;
    uint32_t cause;   /* a signal, or Windows' exception code */
    uint64_t address; /* that could not be reached, if it is near null or in a module; else ~0 */
    char version[16];
    uint32_t frame_count, module_count;
    uint64_t frames[HOST_CRASH_FRAMES]; /* innermost first; 0 for code in no module */
    struct host_crash_module modules[HOST_CRASH_MODULES];
};

/* From now on a crash writes a struct host_crash to the standard input, if that is a file. A stack
 * that overflows leaves no room for that. */
void host_crash_arm(void);

/* Stops using that file, so that it can be removed. */
void host_crash_disarm(void);

/* The module that holds the address, or NULL. */
const struct host_crash_module *host_crash_module_at(const struct host_crash *crash,
                                                     uint64_t address);

/* For the handlers, once the modules are listed. Both keep out what may be a guest's data. */
void host_crash_begin(struct host_crash *crash, uint32_t cause, uint64_t address);
bool host_crash_add_frame(struct host_crash *crash, uint64_t address); /* false when full */

/* The same facts for Windows' debuggers, to be freed. NULL on other hosts. */
void *host_crash_minidump(const struct host_crash *crash, size_t *size);
