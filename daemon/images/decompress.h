/* Reads a part of a file through gzip, xz or zstd, as its first bytes call for. */
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "common/error.h"

/* The part ends with the file at the latest. Returns NULL on failure. */
struct decompressor *decompressor_open(const char *path, uint64_t offset, uint64_t size,
                                       struct error *error);
void decompressor_close(struct decompressor *source); /* ignores NULL */

/* Returns a count, 0 at the end, or -1. */
int64_t decompressor_read(struct decompressor *source, void *data, size_t size,
                          struct error *error);

/* Whether the part is compressed. */
bool decompressor_is_needed(const struct decompressor *source);

/* Returns how many bytes it has passed over: none if they would have to be decompressed. */
uint64_t decompressor_skip(struct decompressor *source, uint64_t size);

uint64_t decompressor_position(const struct decompressor *source); /* in the part */

/* A report for a caller of how much of the part has been read. */
json_t *decompressor_progress(const struct decompressor *source, const char *message);
