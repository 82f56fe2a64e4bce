/* Zeroed, page-aligned memory that costs nothing until it is touched. */
#pragma once

#include <stddef.h>

void *host_pages_allocate(size_t size); /* NULL when the host refuses */
void host_pages_free(void *pages, size_t size);
