#include "vmm/memory/scan.h"

#include <stdlib.h>
#include <xxhash.h>

#include "devices/bytes.h"

/* A block is 1 MiB, as memory comes in whole MiB. */
enum { BLOCK_PAGES = 256, BLOCK_SIZE = BLOCK_PAGES * HOST_PAGE_SIZE };

static uint64_t page_hash(const struct memory_scan *scan, const struct memory *memory,
                          uint64_t page)
{
    return XXH3_64bits_withSeed(memory->base + page * HOST_PAGE_SIZE, HOST_PAGE_SIZE, scan->seed);
}

static void block_scan(struct memory_scan *scan, const struct memory *memory, uint64_t first,
                       struct page_set *changed)
{
    bool written[BLOCK_PAGES];
    host_ram_find_written(memory->ram, first * HOST_PAGE_SIZE, BLOCK_PAGES, written);
    for (uint64_t page = first; page < first + BLOCK_PAGES; page++) {
        if (!written[page - first])
            continue;
        uint64_t hash = page_hash(scan, memory, page);
        if (hash != scan->hashes[page] || hash == 0)
            changed->words[page / 64] |= UINT64_C(1) << page % 64;
        scan->hashes[page] = hash;
    }
    /* Such a host had to bring in even the untouched pages for the scan. Give them back. */
    if (!host_ram_knows_writes && bytes_are_zero(memory->base + first * HOST_PAGE_SIZE, BLOCK_SIZE))
        host_ram_trim(memory->ram, first * HOST_PAGE_SIZE, BLOCK_SIZE);
}

bool memory_scan_start(struct memory_scan *scan, const struct memory *memory, struct error *error)
{
    if (scan->hashes)
        return true;
    /* With a secret seed, no program in the guest can prepare two pages with one hash. */
    if (uv_random(NULL, NULL, &scan->seed, sizeof scan->seed, 0, NULL) != 0)
        return error_set(error, ERR_OUT_OF_RESOURCES, "the host has no random numbers");
    scan->hashes = calloc(memory->size / HOST_PAGE_SIZE, sizeof *scan->hashes);
    return scan->hashes || error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
}

void memory_scan_learn(struct memory_scan *scan, const struct memory *memory, uint64_t offset,
                       uint64_t size)
{
    for (uint64_t at = offset; at < offset + size; at += BLOCK_SIZE) {
        bool written[BLOCK_PAGES];
        host_ram_find_written(memory->ram, at, BLOCK_PAGES, written);
        for (uint64_t i = 0, page = at / HOST_PAGE_SIZE; i < BLOCK_PAGES; i++, page++)
            if (!written[i])
                scan->hashes[page] = page_hash(scan, memory, page);
    }
}

bool memory_scan_run(struct memory_scan *scan, const struct memory *memory,
                     struct page_set *changed, struct error *error)
{
    if (!memory_scan_start(scan, memory, error))
        return false;
    for (uint64_t first = 0; first < memory->size / HOST_PAGE_SIZE; first += BLOCK_PAGES)
        block_scan(scan, memory, first, changed);
    return true;
}

void memory_scan_forget(struct memory_scan *scan, const struct page_set *pages)
{
    for (size_t i = 0; scan->hashes && i < pages->word_count; i++)
        for (uint64_t word = pages->words[i]; word; word &= word - 1)
            scan->hashes[64 * i + __builtin_ctzll(word)] = 0;
}

void memory_scan_free(struct memory_scan *scan)
{
    free(scan->hashes);
    scan->hashes = NULL;
}
