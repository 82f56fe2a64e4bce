/* Loads saved pieces into GPU memory on many threads, which read and check while the card copies.
 */
#pragma once

#include "devices/gpu/device.h"

enum { GPU_PIECE = 4 << 20 };

struct gpu_piece_job {
    const struct gpu_allocation *allocation;
    uint64_t offset;
    struct state_bulk_place place;
};

/* The allocations are of one device, whose context's `work` lock the caller holds. */
bool gpu_upload(const struct gpu_piece_job *jobs, size_t count, struct error *error);

static inline bool gpu_copy_failed(struct error *error, const char *cause)
{
    return error_set(error, ERR_GPU_FAILED, "cannot copy the GPU's memory: %s", cause);
}
