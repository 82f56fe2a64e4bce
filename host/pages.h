/* Zeroed, page-aligned memory that costs nothing until it is touched. */
#pragma once

#include <stddef.h>

enum { HOST_HUGE_PAGE = 2 << 20 };

/* Sizes that are multiples of a huge page come aligned to one, where the host has them. */
void *host_pages_allocate(size_t size); /* NULL when the host refuses */
void host_pages_free(void *pages, size_t size);

/* A hint for memory that is used densely, or at random and often. */
void host_pages_prefer_huge(void *pages, size_t size);
