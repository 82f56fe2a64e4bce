/* A guest's RAM: one run of host addresses, zeroed except for copy-on-write views of files. */
#pragma once

#include <uv.h>

#include "common/error.h"

enum { HOST_PAGE_SIZE = 4096 };

/* Offsets and size are whole pages. */
struct host_ram_view {
    uint64_t offset, size;
    uv_file file;
    uint64_t file_offset;
};

struct host_ram;

/* `size` is a multiple of 64 KiB. Views are in order and do not overlap. What the host cannot
 * map, as on Windows all that is not aligned to 64 KiB, is read instead. */
struct host_ram *host_ram_create(uint64_t size, const struct host_ram_view *views, size_t count,
                                 struct error *error);
void host_ram_destroy(struct host_ram *ram);
uint8_t *host_ram_base(const struct host_ram *ram);

/* Maps one more view over whatever is there. False, with nothing done, if the host cannot. */
bool host_ram_overlay(struct host_ram *ram, const struct host_ram_view *view);

/* Gives the pages back to the host. They then hold zeros, unless they are part of a view. */
void host_ram_discard(struct host_ram *ram, uint64_t offset, uint64_t size);

/* Replaces the pages by zeros that no file backs. False, with nothing done, if the host cannot. */
bool host_ram_detach(struct host_ram *ram, uint64_t offset, uint64_t size);

/* Says for each page, without touching it, whether it may have been written since creation. A host
 * that does not know says so of all. */
extern const bool host_ram_knows_writes;
void host_ram_find_written(struct host_ram *ram, uint64_t offset, size_t pages, bool *written);

/* Takes pages out of memory without changing them. On Windows, even a read brings a page in. */
void host_ram_trim(struct host_ram *ram, uint64_t offset, uint64_t size);

/* Starts writing a range of a file to its drive, so that a later sync has less to wait for. */
void host_file_write_behind(uv_file file, uint64_t offset, uint64_t size);
