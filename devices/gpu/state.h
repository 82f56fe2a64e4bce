/* The parts of a renderer's saved state. All need their context's `work` lock and an idle GPU. */
#pragma once

#include "devices/gpu/objects.h"

/* Commands that rebuild all of a context's objects as they are now, but for what memory holds.
 * Loading runs them with the checks that a guest's get: the first part, then the lanes of pipelines
 * side by side, as compiling them takes seconds, and then the last part. */
enum { GPU_LANES = 8, GPU_SCRIPT_PARTS = GPU_LANES + 2 };

/* False without memory. */
bool gpu_script_write(struct gpu_context *context, struct wire_bytes parts[GPU_SCRIPT_PARTS]);

/* What the context's memory and images hold, in the current group. */
void gpu_contents_state(struct gpu_context *context, struct state *state);

/* What zeroed memory that the host can read holds, in groups with that tag. */
void gpu_pages_state(struct state *state, uint32_t tag, const struct gpu_blob *pages);

/* Blobs, rings and fences, once the contexts exist. It also needs the renderer's lock. */
void gpu_transport_state(struct gpu_renderer *renderer, struct state *state);

/* At most `limit` items of `unit` bytes, loaded into an empty list. It takes two tags. */
bool gpu_list_state(struct state *state, uint32_t tag, struct wire_bytes *list, size_t unit,
                    uint64_t limit);
bool gpu_state_fail(struct state *state, enum error_code code, const char *cause);
