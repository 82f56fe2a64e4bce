#include "host/pages.h"

#include <stdint.h>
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

/* Windows maps new pages only as they are touched. */
void host_pages_populate(void *pages, size_t size)
{
    (void)pages, (void)size;
}

/* Windows gives large pages only locked, and only to privileged accounts. */
void host_pages_prefer_huge(void *pages, size_t size)
{
    (void)pages, (void)size;
}

void host_pages_make_huge(void *pages, size_t size)
{
    (void)pages, (void)size;
}

static void free_views(uint8_t *pages, const struct host_mirrors *layout, size_t views)
{
    while (views--)
        UnmapViewOfFile(pages + layout->plain_size + views * layout->period);
    VirtualFree(pages, 0, MEM_RELEASE);
}

/* A view needs free addresses, which another thread may take first. Others allocate from the
 * bottom. */
static void *try_mirrors(HANDLE section, const struct host_mirrors *layout)
{
    uint8_t *pages =
        VirtualAlloc(NULL, host_mirrors_size(layout), MEM_RESERVE | MEM_TOP_DOWN, PAGE_NOACCESS);
    if (!pages || !VirtualFree(pages, 0, MEM_RELEASE) ||
        !VirtualAlloc(pages, layout->plain_size, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE))
        return NULL;
    for (size_t i = 0; i < layout->count * layout->repeats; i++) {
        if (!MapViewOfFileEx(section, FILE_MAP_WRITE, 0, i / layout->repeats * layout->period,
                             layout->period, pages + layout->plain_size + i * layout->period)) {
            free_views(pages, layout, i);
            return NULL;
        }
    }
    return pages;
}

void *host_mirrors_allocate(const struct host_mirrors *layout)
{
    enum { TRIES = 8 };
    HANDLE section = CreateFileMappingW(INVALID_HANDLE_VALUE, NULL, PAGE_READWRITE, 0,
                                        layout->period * layout->count, NULL);
    if (!section)
        return NULL;
    void *pages = NULL;
    for (unsigned try = 0; !pages && try < TRIES; try++)
        pages = try_mirrors(section, layout);
    CloseHandle(section);
    return pages;
}

void host_mirrors_free(void *pages, const struct host_mirrors *layout)
{
    free_views(pages, layout, layout->count * layout->repeats);
}
