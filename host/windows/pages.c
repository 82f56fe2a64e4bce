#include "host/pages.h"

#include <windows.h>

void *host_pages_allocate(size_t size)
{
    return VirtualAlloc(NULL, size, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
}

void host_pages_free(void *pages, size_t size)
{
    (void)size;
    if (pages)
        VirtualFree(pages, 0, MEM_RELEASE);
}

/* Windows gives large pages only locked, and only to privileged accounts. */
void host_pages_prefer_huge(void *pages, size_t size)
{
    (void)pages, (void)size;
}
