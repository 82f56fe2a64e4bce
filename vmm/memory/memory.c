#include "vmm/memory/memory.h"

#include <stdlib.h>
#include <string.h>

#include "devices/layout.h"
#include "vmm/memory/layer.h"

bool memory_open(struct memory *memory, uint64_t size, const uv_file *files, unsigned file_count,
                 struct error *error)
{
    const struct memory_table *table = &memory->table;
    for (uint32_t i = 0; i < table->layer_count; i++)
        if (!memory_layer_find(&table->layers[i], files, file_count, &memory->files[i], error))
            return false;
    memory->size = size;
    memory->low_size = size < LAYOUT_LOW_RAM_LIMIT ? size : LAYOUT_LOW_RAM_LIMIT;
    memory->backed = calloc(size / MEMORY_GRANULE, sizeof *memory->backed);
    if (!memory->backed)
        return error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
    return memory_map(memory, error);
}

void memory_close(struct memory *memory)
{
    host_ram_destroy(memory->ram);
    memory_table_free(&memory->table);
    free(memory->backed);
    *memory = (struct memory){0};
}

void *memory_at(const struct memory *memory, uint64_t address, uint64_t size)
{
    if (address < memory->low_size)
        return size <= memory->low_size - address ? memory->base + address : NULL;
    uint64_t offset = address - LAYOUT_HIGH_RAM, high_size = memory->size - memory->low_size;
    if (address < LAYOUT_HIGH_RAM || offset >= high_size || size > high_size - offset)
        return NULL;
    return memory->base + memory->low_size + offset;
}

bool memory_is_backed(const struct memory *memory, uint64_t offset, uint64_t size)
{
    return memchr(memory->backed + offset / MEMORY_GRANULE, true, size / MEMORY_GRANULE);
}

bool memory_detach(struct memory *memory, uint64_t offset, uint64_t size)
{
    if (!host_ram_detach(memory->ram, offset, size))
        return false;
    memset(memory->backed + offset / MEMORY_GRANULE, false, size / MEMORY_GRANULE);
    return true;
}

bool memory_discard(struct memory *memory, uint64_t address, uint64_t size)
{
    const uint8_t *start = memory_at(memory, address, size);
    if (!start)
        return false;
    uint64_t offset = start - memory->base, first = (offset + MEMORY_GRANULE - 1) / MEMORY_GRANULE;
    uint64_t end = (offset + size) / MEMORY_GRANULE;
    if (first >= end)
        return false;
    /* Discarding pages that a layer backs would bring the layer's stale bytes back, and the next
     * save would store them. Such pages are detached from the file instead. */
    offset = first * MEMORY_GRANULE;
    size = (end - first) * MEMORY_GRANULE;
    if (!memory_is_backed(memory, offset, size) || !memory_detach(memory, offset, size))
        host_ram_discard(memory->ram, offset, size);
    return true;
}

bool memory_verify(const struct memory *memory, const _Atomic bool *cancel, struct error *error)
{
    for (uint32_t i = 0; i < memory->table.layer_count; i++)
        if (!memory_layer_verify(&memory->table.layers[i], memory->files[i], cancel, error))
            return false;
    return true;
}
