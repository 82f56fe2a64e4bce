/* Code that is translated before its machine exists, from a list of what a sibling has run.
 *
 * A list holds guest code only, and is untrusted: it is translated like any other, and a page
 * that the guest does not turn out to have is dropped before anything runs. */
#pragma once

#include "vmm/soft/soft.h"

enum { SOFT_LISTED_PAGES = 4096, SOFT_LISTED_BLOCKS = 1 << 16, SOFT_LISTED_WRITES = 4096 };

/* The pages follow, and then for each block its page's index times 4096, plus its offset. */
struct soft_list_header {
    uint32_t page_count, block_count, write_count;
    uint32_t writes[SOFT_LISTED_WRITES]; /* numbers of the frames that were written */
    uint32_t features[X86_WORDS];
    char vendor[16];
} __attribute__((aligned(8)));

struct soft_listed_page {
    uint64_t frame, mode;
    uint8_t bytes[X86_PAGE_SIZE];
};

void *soft_list_code(struct engine *engine, engine_page_test *is_changed, void *context,
                     size_t *size);

/* Returns an engine of which only the cache is set up, or NULL if this process has prepared none
 * for the model. */
struct soft *soft_take_prepared(const struct x86_model *model);

/* Drops the prepared pages that differ from the guest's memory. Call it before a vCPU runs. It
 * calls libraries. */
void soft_check_prepared(struct soft_cpu *cpu);
