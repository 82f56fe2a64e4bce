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

/* Whether the host reads and writes it in place at full speed. */
static inline bool gpu_is_cached(const struct gpu_allocation *allocation)
{
    return allocation->view.bytes && allocation->view.cache == GPU_CACHED;
}
