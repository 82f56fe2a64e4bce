/* Guest RAM, by offset, over the immutable layer files that it was restored from. */
#pragma once

#include "vmm/memory/table.h"

/* Mapping a run is as cheap as copying a page, but each mapping can split another, and Linux
 * allows a process only about 65,000. */
enum { MEMORY_MAX_MAPPINGS = 12288 };

struct memory {
    uint8_t *base;
    uint64_t size;
    uint64_t low_size; /* the guest sees this much at 0, and the rest at LAYOUT_HIGH_RAM */
    bool reads_layers; /* the layers are read into memory instead of being mapped */
    struct host_ram *ram;
    struct memory_table table;                /* the state that it was restored from */
    uv_file files[MACHINE_MAX_MEMORY_LAYERS]; /* by the table's layer */
    bool *backed;                             /* by granule: whether a layer file still backs it */
};

/* `memory` starts zeroed, apart from `reads_layers` and a table that was loaded. That table's
 * layers are among `files`, and must stay open. Their headers and sizes are checked here, their
 * contents by memory_verify(). */
bool memory_open(struct memory *memory, uint64_t size, const uv_file *files, unsigned file_count,
                 struct error *error);
void memory_close(struct memory *memory);

/* The host address of a range of guest addresses, or NULL unless all of it is RAM. */
void *memory_at(const struct memory *memory, uint64_t address, uint64_t size);

/* These two take whole granules, by offset. Detaching replaces them with zeros that no file backs.
 * If the host cannot do that, it returns false and changes nothing. */
bool memory_is_backed(const struct memory *memory, uint64_t offset, uint64_t size);
bool memory_detach(struct memory *memory, uint64_t offset, uint64_t size);

/* Frees the whole granules in a range of guest addresses. False if there are none. */
bool memory_discard(struct memory *memory, uint64_t address, uint64_t size);

/* Checks every layer's checksum, on any thread. Returns true early once `*cancel` is set. */
bool memory_verify(const struct memory *memory, const _Atomic bool *cancel, struct error *error);

/* The part of memory_open() that creates the RAM and fills it from the table's layers. */
bool memory_map(struct memory *memory, struct error *error);
