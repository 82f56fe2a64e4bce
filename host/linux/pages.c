#include "host/pages.h"

#include <stdint.h>
#include <sys/mman.h>

void *host_pages_allocate(size_t size)
{
    size_t slack = size % HOST_HUGE_PAGE ? 0 : HOST_HUGE_PAGE;
    uint8_t *pages = mmap(NULL, size + slack, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (pages == MAP_FAILED)
        return NULL;
    if (!slack)
        return pages;
    size_t before = -(uintptr_t)pages % HOST_HUGE_PAGE;
    if (before)
        munmap(pages, before);
    munmap(pages + before + size, slack - before);
    return pages + before;
}

void host_pages_prefer_huge(void *pages, size_t size)
{
    madvise(pages, size, MADV_HUGEPAGE);
}

void host_pages_free(void *pages, size_t size)
{
    if (pages)
        munmap(pages, size);
}
