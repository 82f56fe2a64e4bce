/* Moves restored memory from the small pages of its layer files into huge pages, a step at a time.
 * It skips layers that other VMs link to, because those VMs share their pages. */
#pragma once

#include "host/pages.h"
#include "vmm/memory/scan.h"

enum { MEMORY_PROMOTION_STEP = 4 * HOST_HUGE_PAGE };

/* It starts zeroed. */
struct memory_promotion {
    struct memory *memory;
    struct memory_scan *scan; /* is told of moved pages, or it would report them as changed */
    bool *is_wanted;          /* by huge page */
    uint64_t offset, size;    /* of the next step */
    uint8_t *buffer;
};

/* Free it whatever the outcome. */
bool memory_promotion_start(struct memory_promotion *promotion, struct memory *memory,
                            struct memory_scan *scan, struct error *error);
void memory_promotion_free(struct memory_promotion *promotion);

/* Chooses the next step and reads its pages in, while the guest runs. False if none is left. */
bool memory_promotion_prepare(struct memory_promotion *promotion);

/* Moves those pages. Nothing else may use the memory meanwhile. Returns false if the host gave no
 * huge page; the contents are intact either way. */
bool memory_promotion_step(struct memory_promotion *promotion);
