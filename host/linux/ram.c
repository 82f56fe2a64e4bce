#include "host/ram.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "host/descriptor.h"
#include "host/pages.h"

enum { PAGEMAP_BATCH = 1024 };

/* Each can add two mappings, of the 65,000 or so that a process may have. */
enum { MAX_DETACHES = 12288 };

#define PAGEMAP_PRESENT (UINT64_C(1) << 63)
#define PAGEMAP_SWAPPED (UINT64_C(1) << 62)
#define PAGEMAP_FILE (UINT64_C(1) << 61)

struct host_ram {
    void *reservation;
    uint8_t *base;
    uint64_t size;
    int pagemap;
    unsigned detaches;
};

bool host_ram_overlay(struct host_ram *ram, const struct host_ram_view *view)
{
    return mmap(ram->base + view->offset, view->size, PROT_READ | PROT_WRITE,
                MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, view->file,
                (off_t)view->file_offset) != MAP_FAILED;
}

static bool view_map(struct host_ram *ram, const struct host_ram_view *view, struct error *error)
{
    return host_ram_overlay(ram, view) ||
           descriptor_read(view->file, ram->base + view->offset, view->size, view->file_offset,
                           "saved memory", error);
}

struct host_ram *host_ram_create(uint64_t size, const struct host_ram_view *views, size_t count,
                                 struct error *error)
{
    struct host_ram *ram = calloc(1, sizeof *ram);
    if (ram)
        ram->reservation = host_pages_allocate(size + HOST_HUGE_PAGE);
    if (!ram || !ram->reservation) {
        error_set(error, ERR_OUT_OF_MEMORY, "the host cannot reserve %llu MiB of memory: %s",
                  (unsigned long long)(size >> 20), strerror(errno));
        free(ram);
        return NULL;
    }
    ram->size = size;
    ram->base = (uint8_t *)HOST_IN_HUGE_PAGES((uintptr_t)ram->reservation);
    ram->pagemap = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
    madvise(ram->base, size, MADV_HUGEPAGE);
    for (size_t i = 0; i < count; i++) {
        if (!view_map(ram, &views[i], error)) {
            host_ram_destroy(ram);
            return NULL;
        }
    }
    madvise(ram->base, size, MADV_DONTDUMP);
    return ram;
}

void host_ram_destroy(struct host_ram *ram)
{
    if (!ram)
        return;
    descriptor_close(ram->pagemap);
    host_pages_free(ram->reservation, ram->size + HOST_HUGE_PAGE);
    free(ram);
}

uint8_t *host_ram_base(const struct host_ram *ram)
{
    return ram->base;
}

void host_ram_discard(struct host_ram *ram, uint64_t offset, uint64_t size)
{
    madvise(ram->base + offset, size, MADV_DONTNEED);
}

bool host_ram_detach(struct host_ram *ram, uint64_t offset, uint64_t size)
{
    if (ram->detaches == MAX_DETACHES ||
        mmap(ram->base + offset, size, PROT_READ | PROT_WRITE,
             MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1, 0) == MAP_FAILED)
        return false;
    ram->detaches++;
    madvise(ram->base + offset, size, MADV_HUGEPAGE);
    madvise(ram->base + offset, size, MADV_DONTDUMP);
    return true;
}

const bool host_ram_knows_writes = true;

/* A page that was written is anonymous, in memory or in swap. */
void host_ram_find_written(struct host_ram *ram, uint64_t offset, size_t pages, bool *written)
{
    uint64_t first = (uintptr_t)(ram->base + offset) / HOST_PAGE_SIZE;
    for (size_t done = 0; done < pages; done += PAGEMAP_BATCH) {
        uint64_t entries[PAGEMAP_BATCH];
        size_t count = pages - done < PAGEMAP_BATCH ? pages - done : PAGEMAP_BATCH;
        ssize_t size = (ssize_t)(count * sizeof *entries);
        bool known =
            pread(ram->pagemap, entries, size, (off_t)((first + done) * sizeof *entries)) == size;
        for (size_t i = 0; i < count; i++)
            written[done + i] = !known || ((entries[i] & (PAGEMAP_PRESENT | PAGEMAP_SWAPPED)) &&
                                           !(entries[i] & PAGEMAP_FILE));
    }
}

/* Pages that were only read share one page of zeros. */
void host_ram_trim(struct host_ram *ram, uint64_t offset, uint64_t size)
{
    (void)ram;
    (void)offset;
    (void)size;
}

void host_file_write_behind(uv_file file, uint64_t offset, uint64_t size)
{
    sync_file_range(file, (off_t)offset, (off_t)size, SYNC_FILE_RANGE_WRITE);
}
