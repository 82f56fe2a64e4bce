/* A set of a memory's pages, one bit each, as engines report their writes. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/error.h"

struct page_set {
    uint64_t *words;
    size_t word_count;
};

/* Starts empty. `pages` is a multiple of 64. */
bool page_set_init(struct page_set *set, uint64_t pages, struct error *error);
void page_set_free(struct page_set *set);

void page_set_fill(struct page_set *set, bool present);
void page_set_add_all(struct page_set *set, const struct page_set *more);
uint64_t page_set_count(const struct page_set *set);

/* Several threads may add pages at once. The call is a full memory barrier. */
void page_set_add(struct page_set *set, uint64_t page, uint64_t count);

/* Returns the first page in [page, end) whose bit equals `present`, or `end` if there is
 * none. */
uint32_t page_set_find(const struct page_set *set, uint32_t page, uint32_t end, bool present);
