/* A shader cannot read a tensor layout back, so a store's range cannot be worked out from it. Each
 * layout therefore gets a shadow: plain numbers that follow every change to it. */
#pragma once

#include "devices/gpu/spirv/editor.h"

/* It uses the module's notes on layouts, and on their types and variables. */
struct spirv_shadows {
    struct spirv_editor *editor;
    uint32_t vector, type, pointer, empty;
};

/* Gives shadows to the layouts of this one's type. False if it has too many dimensions. */
bool spirv_shadows_want(const struct spirv_module *module, uint32_t layout);

/* Whether all those come only from layout instructions and from plain local variables. */
bool spirv_shadows_can_follow(const struct spirv_module *module);

void spirv_shadows_start(struct spirv_shadows *shadows, struct spirv_editor *editor);

/* Call it after writing each instruction. */
void spirv_shadows_follow(struct spirv_shadows *shadows, const uint32_t *at);

/* Works out the highest element that a store with this layout can write, as a 64-bit number. The
 * condition `*is_sound` is narrowed to the cases in which that number holds. */
uint32_t spirv_shadows_last_element(struct spirv_shadows *shadows, uint32_t layout,
                                    uint32_t *is_sound);
