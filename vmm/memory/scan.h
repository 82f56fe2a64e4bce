/* Finds changed pages without a hypervisor's log: the host knows which pages have ever been
 * written, and a hash of each tells whether it has changed again since the last scan. */
#pragma once

#include "vmm/memory/memory.h"
#include "vmm/memory/page_set.h"

/* It starts zeroed. */
struct memory_scan {
    uint64_t *hashes; /* by page; 0 where the contents are not known */
    uint64_t seed;
};

/* Allocates the hashes, unless that has been done. memory_scan_run() also calls it. */
bool memory_scan_start(struct memory_scan *scan, const struct memory *memory, struct error *error);

/* Hashes the pages in a range of whole MiB that have never been written. They can then be rewritten
 * with the same contents without counting as changed. */
void memory_scan_learn(struct memory_scan *scan, const struct memory *memory, uint64_t offset,
                       uint64_t size);

/* Adds to `changed` the pages that differ from what the last scan saw, and those that it did not
 * see and that have ever been written. */
bool memory_scan_run(struct memory_scan *scan, const struct memory *memory,
                     struct page_set *changed, struct error *error);

/* Drops the hashes of pages that were found changed by other means. Otherwise a page that later
 * returned to its scanned contents would look unchanged. */
void memory_scan_forget(struct memory_scan *scan, const struct page_set *pages);

void memory_scan_free(struct memory_scan *scan);
