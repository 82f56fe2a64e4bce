/* A run of bytes within scattered buffers. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <uv.h>

struct block_data {
    const uv_buf_t *buffers;
    uint64_t skip; /* from the start of the first buffer */
    uint64_t size;
};

#define BLOCK_DATA(bytes, length)                                                                  \
    ((struct block_data){&(uv_buf_t){.base = (char *)(bytes), .len = (length)}, 0, (length)})

/* Removes the first `size` bytes from `data`, and returns them. */
struct block_data block_data_take(struct block_data *data, uint64_t size);

/* Lists up to `*count` leading buffers, cut to fit, and returns how many bytes they hold. */
uint64_t block_data_list(struct block_data data, uv_buf_t *buffers, unsigned *count);

void block_data_gather(struct block_data data, void *bytes);
void block_data_scatter(struct block_data data, const void *bytes); /* NULL stands for zeros */
