#include "host/crash.h"

#include <string.h>

#include "common/version.h"

enum { NEAR_NULL = 64 << 10 };

const struct host_crash_module *host_crash_module_at(const struct host_crash *crash,
                                                     uint64_t address)
{
    for (uint32_t i = 0; i < crash->module_count; i++)
        if (address - crash->modules[i].base < crash->modules[i].size)
            return &crash->modules[i];
    return NULL;
}

void host_crash_begin(struct host_crash *crash, uint32_t cause, uint64_t address)
{
    _Static_assert(sizeof BERTH_VERSION <= sizeof crash->version, "the version fits");
    crash->format = HOST_CRASH_FORMAT;
    crash->cause = cause;
    bool is_harmless = address < NEAR_NULL || host_crash_module_at(crash, address);
    crash->address = is_harmless ? address : UINT64_MAX;
    memcpy(crash->version, BERTH_VERSION, sizeof BERTH_VERSION);
}

bool host_crash_add_frame(struct host_crash *crash, uint64_t address)
{
    if (crash->frame_count == HOST_CRASH_FRAMES)
        return false;
    crash->frames[crash->frame_count++] = host_crash_module_at(crash, address) ? address : 0;
    return true;
}
