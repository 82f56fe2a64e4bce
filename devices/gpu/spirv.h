/* What we check and change in a shader before a driver sees it. This is no full validation: the
 * types within instructions, and the flow of control, are left to the driver's compiler. */
#pragma once

#include "devices/gpu/adapter.h"

/* Its framing, instructions, ids, capabilities and addressing. */
bool gpu_spirv_check(const struct gpu_adapter *adapter, const uint32_t *words, size_t size,
                     struct error *error);

/* A checked module, as a pipeline uses it. */
struct gpu_spirv_source {
    const uint32_t *words;
    size_t size;
    const char *entry_point;
    const VkSpecializationInfo *constants;
};

struct gpu_spirv_binding {
    uint32_t set, binding, count;
    uint32_t types;  /* a bit for each VkDescriptorType that will do */
    bool is_written; /* by the code, whatever its decorations say */
};

struct gpu_spirv_interface {
    uint32_t local_size[3];     /* 0 where it is computed from other constants */
    struct wire_bytes bindings; /* of struct gpu_spirv_binding: those that the code can reach */
    bool uses_addresses, writes_addresses;
};

/* Free `bindings` also after a failure. */
bool gpu_spirv_inspect(const struct gpu_spirv_source *source, struct gpu_spirv_interface *interface,
                       struct error *error);

/* The two below write a new module into `out`, or leave that empty if nothing has to change. Free
 * it also after a failure. */

/* Makes each access through a guest's device address look it up in the table at `table`. */
bool gpu_spirv_translate_addresses(const struct gpu_spirv_source *source, uint64_t table,
                                   struct wire_bytes *out, struct error *error);

struct gpu_spirv_guards {
    bool on_matrices, on_others;
};

/* Makes stores to buffers check their ranges: the kinds that `guards` names. It clears those for
 * which it cannot. Robust buffer access does not cover matrices. */
bool gpu_spirv_guard_stores(const struct gpu_spirv_source *source, struct gpu_spirv_guards *guards,
                            struct wire_bytes *out, struct error *error);
