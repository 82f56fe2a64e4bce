/* Pieces of guest RAM that a device treats as one run of bytes. A zeroed list is empty, and a
 * cleared one keeps its arrays, so a reused list stops allocating. */
#pragma once

#include "devices/device.h"

struct dma_list {
    uv_buf_t *buffers;
    uint64_t *addresses; /* where the guest sees each buffer */
    unsigned count;
    unsigned capacity;
    uint64_t size;
};

void dma_list_clear(struct dma_list *list);
void dma_list_free(struct dma_list *list);

/* False unless the whole range is RAM. */
bool dma_list_add(struct dma_list *list, struct board *board, uint64_t address, uint32_t size);

/* Makes `slice` the `size` bytes of `list` from `offset` on; false if the list is shorter. */
bool dma_list_slice(struct dma_list *slice, const struct dma_list *list, uint64_t offset,
                    uint64_t size);

/* Both stop at the end of the list and return the bytes copied. Writing marks the pages dirty. */
size_t dma_list_read(const struct dma_list *list, uint64_t offset, void *data, size_t size);
size_t dma_list_write(const struct dma_list *list, struct board *board, uint64_t offset,
                      const void *data, size_t size);

/* Call after filling the first `size` bytes through `buffers`. */
void dma_list_written(const struct dma_list *list, struct board *board, uint64_t size);
