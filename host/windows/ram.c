#include "host/ram.h"

#include <stdlib.h>
#include <string.h>

#include "host/descriptor.h"
#include "host/pages.h"

enum { GRANULE = 64 << 10, ATTEMPTS = 16 };

struct host_ram {
    uint8_t *base;
    uint64_t placed; /* how much from `base` on is ours */
    struct host_ram *next;
};

static struct host_ram *all_ram;
static SRWLOCK all_ram_lock = SRWLOCK_INIT;

/* Discarded pages are decommitted for a moment. A guest can have a device touch one just then,
 * which must not end the process. */
static LONG CALLBACK commit_on_touch(EXCEPTION_POINTERS *exception)
{
    const EXCEPTION_RECORD *record = exception->ExceptionRecord;
    if (record->ExceptionCode != EXCEPTION_ACCESS_VIOLATION ||
        record->ExceptionInformation[0] == EXCEPTION_EXECUTE_FAULT)
        return EXCEPTION_CONTINUE_SEARCH;
    bool committed = false;
    AcquireSRWLockShared(&all_ram_lock);
    for (const struct host_ram *ram = all_ram; ram; ram = ram->next) {
        uint64_t offset = record->ExceptionInformation[1] - (uintptr_t)ram->base;
        if (offset < ram->placed)
            committed = VirtualAlloc(ram->base + offset, 1, MEM_COMMIT, PAGE_READWRITE);
    }
    ReleaseSRWLockShared(&all_ram_lock);
    return committed ? EXCEPTION_CONTINUE_EXECUTION : EXCEPTION_CONTINUE_SEARCH;
}

static void handler_add(void)
{
    AddVectoredExceptionHandler(0, commit_on_touch);
}

static void ram_enlist(struct host_ram *ram)
{
    static uv_once_t once = UV_ONCE_INIT;
    uv_once(&once, handler_add);
    AcquireSRWLockExclusive(&all_ram_lock);
    ram->next = all_ram;
    all_ram = ram;
    ReleaseSRWLockExclusive(&all_ram_lock);
}

static void ram_delist(const struct host_ram *ram)
{
    AcquireSRWLockExclusive(&all_ram_lock);
    struct host_ram **link = &all_ram;
    while (*link && *link != ram)
        link = &(*link)->next;
    if (*link)
        *link = ram->next;
    ReleaseSRWLockExclusive(&all_ram_lock);
}

/* The part of a view that is aligned both in memory and in its file. It may be empty. */
static struct host_ram_view mappable_part(const struct host_ram_view *view)
{
    uint64_t head = -view->offset % GRANULE;
    if ((view->offset - view->file_offset) % GRANULE != 0 || view->size < head + GRANULE)
        return (struct host_ram_view){.offset = view->offset};
    return (struct host_ram_view){view->offset + head, (view->size - head) / GRANULE * GRANULE,
                                  view->file, view->file_offset + head};
}

static bool read_the_rest(struct host_ram *ram, const struct host_ram_view *view,
                          struct error *error)
{
    struct host_ram_view part = mappable_part(view);
    uint64_t head = part.offset - view->offset, tail = head + part.size;
    uint8_t *start = ram->base + view->offset;
    return descriptor_read(view->file, start, head, view->file_offset, "saved memory", error) &&
           descriptor_read(view->file, start + tail, view->size - tail, view->file_offset + tail,
                           "saved memory", error);
}

static bool place_zeros(struct host_ram *ram, uint64_t end)
{
    if (end > ram->placed && !VirtualAlloc(ram->base + ram->placed, end - ram->placed,
                                           MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE))
        return false;
    ram->placed = end;
    return true;
}

static bool place_view(struct host_ram *ram, const struct host_ram_view *view)
{
    HANDLE section =
        CreateFileMappingW(uv_get_osfhandle(view->file), NULL, PAGE_WRITECOPY, 0, 0, NULL);
    if (!section)
        return false;
    void *mapped = MapViewOfFileEx(section, FILE_MAP_COPY, (DWORD)(view->file_offset >> 32),
                                   (DWORD)view->file_offset, view->size, ram->base + view->offset);
    CloseHandle(section);
    if (mapped)
        ram->placed += view->size;
    return mapped;
}

static void release(struct host_ram *ram)
{
    MEMORY_BASIC_INFORMATION region;
    for (uint64_t at = 0; at < ram->placed; at += region.RegionSize) {
        if (!VirtualQuery(ram->base + at, &region, sizeof region))
            break;
        uint8_t *start = region.AllocationBase;
        DWORD type = region.Type;
        /* A view splits into several regions as it is written to. */
        for (MEMORY_BASIC_INFORMATION next;
             VirtualQuery(ram->base + at + region.RegionSize, &next, sizeof next) &&
             next.AllocationBase == start;)
            region.RegionSize += next.RegionSize;
        if (type == MEM_MAPPED)
            UnmapViewOfFile(start);
        else
            VirtualFree(start, 0, MEM_RELEASE);
    }
    ram->placed = 0;
}

/* Finds a free range and fills it piece by piece. Another thread may take a piece first. */
static bool place(struct host_ram *ram, uint64_t size, const struct host_ram_view *views,
                  size_t count)
{
    void *range =
        VirtualAlloc(NULL, size + HOST_HUGE_PAGE, MEM_RESERVE | MEM_TOP_DOWN, PAGE_NOACCESS);
    if (!range)
        return false;
    VirtualFree(range, 0, MEM_RELEASE);
    /* The hypervisor can map a large page only where the host's address is aligned too. */
    ram->base = (uint8_t *)HOST_IN_HUGE_PAGES((uintptr_t)range);
    for (size_t i = 0; i < count; i++) {
        struct host_ram_view part = mappable_part(&views[i]);
        if (part.size > 0 && !(place_zeros(ram, part.offset) && place_view(ram, &part)))
            return false;
    }
    return place_zeros(ram, size);
}

struct host_ram *host_ram_create(uint64_t size, const struct host_ram_view *views, size_t count,
                                 struct error *error)
{
    struct host_ram *ram = calloc(1, sizeof *ram);
    bool ready = false;
    for (unsigned attempt = 0; ram && !ready && attempt < ATTEMPTS; attempt++) {
        release(ram);
        ready = place(ram, size, views, count);
    }
    if (!ready)
        error_set(error, ERR_OUT_OF_MEMORY, "the host cannot commit %u MiB of memory: %s",
                  (unsigned)(size >> 20), uv_strerror(uv_translate_sys_error((int)GetLastError())));
    for (size_t i = 0; ready && i < count; i++)
        ready = read_the_rest(ram, &views[i], error);
    if (!ready) {
        host_ram_destroy(ram);
        return NULL;
    }
    ram_enlist(ram);
    return ram;
}

void host_ram_destroy(struct host_ram *ram)
{
    if (!ram)
        return;
    ram_delist(ram);
    release(ram);
    free(ram);
}

uint8_t *host_ram_base(const struct host_ram *ram)
{
    return ram->base;
}

/* Nothing can be mapped over part of an allocation. */
bool host_ram_overlay(struct host_ram *ram, const struct host_ram_view *view)
{
    (void)ram;
    (void)view;
    return false;
}

/* MEM_RESET would not do: only a write by this process is known to cancel it, so the host could
 * later drop a page that the guest has since filled. A view's pages can only be paged out. */
void host_ram_discard(struct host_ram *ram, uint64_t offset, uint64_t size)
{
    MEMORY_BASIC_INFORMATION region;
    for (uint64_t end = offset + size; offset < end; offset += size) {
        uint8_t *start = ram->base + offset;
        if (!VirtualQuery(start, &region, sizeof region))
            return;
        size = region.RegionSize < end - offset ? region.RegionSize : end - offset;
        if (region.Type == MEM_PRIVATE && VirtualFree(start, size, MEM_DECOMMIT))
            VirtualAlloc(start, size, MEM_COMMIT, PAGE_READWRITE);
        else
            host_ram_trim(ram, offset, size);
    }
}

/* Part of a view cannot be unmapped. */
bool host_ram_detach(struct host_ram *ram, uint64_t offset, uint64_t size)
{
    (void)ram;
    (void)offset;
    (void)size;
    return false;
}

const bool host_ram_knows_writes = false;

void host_ram_find_written(struct host_ram *ram, uint64_t offset, size_t pages, bool *written)
{
    (void)ram;
    (void)offset;
    memset(written, true, pages);
}

/* Unlocking pages that are not locked takes them out of the working set. */
void host_ram_trim(struct host_ram *ram, uint64_t offset, uint64_t size)
{
    VirtualUnlock(ram->base + offset, size);
}

/* Windows' lazy writer does this unasked. */
void host_file_write_behind(uv_file file, uint64_t offset, uint64_t size)
{
    (void)file;
    (void)offset;
    (void)size;
}
