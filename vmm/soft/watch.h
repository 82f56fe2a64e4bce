/* Notices writes to pages that hold translated code. */
#pragma once

#include "vmm/soft/soft.h"

/* Needs the cache's lock. The page's bytes may be read once this returns. */
struct soft_page *soft_watch_page(struct soft *soft, const struct soft_source_page *source);
void soft_watch_bytes(struct soft_page *page, unsigned offset, unsigned size);

/* The page's id for a mode, or 0 if it has none; and the same with the lock, which gives it one. */
unsigned soft_page_id(const struct soft_page *page, unsigned mode);
unsigned soft_give_page_id(struct soft_cache *cache, struct soft_page *page, unsigned mode);

/* NULL for a page without code. For vCPUs inside the cache. */
struct soft_page *soft_watched(struct soft_cache *cache, uint64_t frame);

/* With the lock: retires the page's code. */
void soft_invalidate(struct soft *soft, struct soft_page *page);

/* Counts a write to the page, and says whether it can go unreported. */
bool soft_write_is_harmless(struct soft_page *page, unsigned offset, unsigned size);

/* Answers SOFT_ASK_RECHECK, now that the vCPU has no write under way. Calls libraries. */
void soft_recheck_pages(struct soft_cpu *cpu);

/* Reports a write that has been made. From any thread; calls libraries. */
void soft_report_write(struct soft *soft, uint64_t address, uint64_t size);
