/* Zeroed, page-aligned memory that costs nothing until it is touched. */
#pragma once

#include <stddef.h>

enum { HOST_HUGE_PAGE = 2 << 20 };
#define HOST_IN_HUGE_PAGES(size) (((size) + HOST_HUGE_PAGE - 1) / HOST_HUGE_PAGE * HOST_HUGE_PAGE)

/* Sizes that are multiples of a huge page come aligned to one, where the host has them. */
void *host_pages_allocate(size_t size); /* NULL when the host refuses */
void host_pages_free(void *pages, size_t size);

/* A hint that these pages are about to be written. */
void host_pages_populate(void *pages, size_t size);

/* A hint for memory that is used densely, or at random and often. */
void host_pages_prefer_huge(void *pages, size_t size);

/* The same for memory that is in use already, which may take a millisecond for each huge page. */
void host_pages_make_huge(void *pages, size_t size);

/* Plain pages, and then `count` stretches, each of which shows the same `period` bytes `repeats`
 * times in a row. Sizes are multiples of 64 KiB. */
struct host_mirrors {
    size_t plain_size, period, repeats, count;
};

static inline size_t host_mirrors_size(const struct host_mirrors *layout)
{
    return layout->plain_size + layout->period * layout->repeats * layout->count;
}

void *host_mirrors_allocate(const struct host_mirrors *layout); /* NULL when the host refuses */
void host_mirrors_free(void *pages, const struct host_mirrors *layout);
