/* A small ISO 9660 volume with one folder. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { ISO_MAX_FILES = 16 };

/* Names are up to 30 of a-z, 0-9, '-' and '.', in order. */
struct iso_file {
    const char *name;
    const void *bytes;
    size_t size;
};

/* Returns the image, for free(), or NULL. */
uint8_t *iso_create(const char *label, const struct iso_file *files, unsigned count, size_t *size);
