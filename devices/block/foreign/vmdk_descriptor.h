/* The text that describes a VMDK. It lies inside a sparse file, or is a file of its own that names
 * the extents which hold the data. */
#pragma once

#include "devices/block/format.h"

enum { VMDK_DESCRIPTOR_LIMIT = 1 << 20 };

struct vmdk_extent {
    uint64_t start, size;                  /* in bytes of its file */
    char name[BLOCK_BACKING_NAME_MAX + 1]; /* untrusted; "" for zeros */
    enum block_format format;
};

bool vmdk_is_descriptor(const char *text);

/* Sets the ids and the parent's name. */
bool vmdk_descriptor_identify(const char *text, struct block_description *description,
                              struct error *error);
unsigned vmdk_descriptor_count_extents(const char *text);

/* Checks every extent's line, and adds up their sizes. */
bool vmdk_descriptor_measure(const char *text, uint64_t *size, struct error *error);

/* Of a text that has passed that: moves past the next extent, or returns false at the end. */
bool vmdk_descriptor_next(const char **text, struct vmdk_extent *extent);
