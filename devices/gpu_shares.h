/* GPU memory that the forks of one saved state have in common. */
#pragma once

#include <uv.h>

enum { GPU_MAX_SHARES = 96 };

struct gpu_share {
    uint64_t context, memory; /* the guest's ids, which are the same in all those forks */
    uv_file file;             /* as the driver exported it */
};

struct gpu_shares {
    unsigned count;
    struct gpu_share items[GPU_MAX_SHARES];
};

static inline const struct gpu_share *gpu_share_find(const struct gpu_shares *shares,
                                                     uint64_t context, uint64_t memory)
{
    for (unsigned i = 0; i < shares->count; i++)
        if (shares->items[i].context == context && shares->items[i].memory == memory)
            return &shares->items[i];
    return NULL;
}
