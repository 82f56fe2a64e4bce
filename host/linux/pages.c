#include "host/pages.h"

#include <linux/mman.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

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

void host_pages_populate(void *pages, size_t size)
{
    madvise(pages, size, MADV_POPULATE_WRITE);
}

void host_pages_prefer_huge(void *pages, size_t size)
{
    madvise(pages, size, MADV_HUGEPAGE);
}

void host_pages_make_huge(void *pages, size_t size)
{
    host_pages_prefer_huge(pages, size);
    madvise(pages, size, MADV_COLLAPSE);
}

void host_pages_free(void *pages, size_t size)
{
    if (pages)
        munmap(pages, size);
}

void *host_mirrors_allocate(const struct host_mirrors *layout)
{
    uint8_t *pages = host_pages_allocate(host_mirrors_size(layout));
    int file = memfd_create("berth-mirrors", MFD_CLOEXEC);
    bool mapped =
        pages && file >= 0 && ftruncate(file, (off_t)(layout->period * layout->count)) == 0;
    for (size_t i = 0; mapped && i < layout->count * layout->repeats; i++)
        mapped = mmap(pages + layout->plain_size + i * layout->period, layout->period,
                      PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file,
                      (off_t)(i / layout->repeats * layout->period)) != MAP_FAILED;
    if (file >= 0)
        close(file);
    if (mapped)
        return pages;
    host_mirrors_free(pages, layout);
    return NULL;
}

void host_mirrors_free(void *pages, const struct host_mirrors *layout)
{
    host_pages_free(pages, host_mirrors_size(layout));
}
