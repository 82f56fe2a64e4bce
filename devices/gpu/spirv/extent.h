/* How many bytes an access through a pointer covers, by the layout that its types are given. */
#pragma once

#include "devices/gpu/spirv/module.h"

struct spirv_extents {
    const struct spirv_module *module; /* its notes on structs are used */
    struct wire_bytes members;         /* the OpMemberDecorate instructions, sorted */
};

bool spirv_extents_open(struct spirv_extents *extents, const struct spirv_module *module);
void spirv_extents_close(struct spirv_extents *extents);

/* UINT32_MAX if it is that large, or not known. */
uint32_t spirv_extent(const struct spirv_extents *extents, const struct spirv_path *path);
