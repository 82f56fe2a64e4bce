/* What VDI, VMDK, VHD and VHDX come down to: equal clusters, and a table of where each lies. */
#pragma once

#include "devices/block/image.h"
#include "devices/bytes.h"

/* These stand in the table for a cluster that has no place in the file. */
enum { BLOCK_FLAT_ABSENT, BLOCK_FLAT_ZEROS };

struct block_flat {
    bool packed;
    /* Only in a differencing VHD or VHDX: for each cluster, where a bit for each sector says
     * whether the image has that sector. 0 if it has all. */
    uint64_t *bitmaps;
    bool is_high_bit_first;
    size_t count;
    uint64_t locations[];
};

/* Sets the image's sizes, and an empty table as its details. NULL if the sizes make no sense. */
struct block_flat *block_flat_create(struct block_image *image, uint64_t size,
                                     uint64_t cluster_size, struct error *error);

/* These record a cluster and its bitmap, after checking that the file holds them. */
bool block_flat_set(struct block_image *image, size_t index, uint64_t location,
                    struct error *error);
bool block_flat_set_bitmap(struct block_image *image, size_t index, uint64_t location,
                           struct error *error);

bool block_flat_map(struct block_image *image, uint64_t offset, uint64_t size,
                    struct block_extent *extent, struct error *error);
void block_flat_close(struct block_image *image);

/* Of 16 bytes in Microsoft's order, which VirtualBox uses too. Zeros are no id. */
struct block_id block_id_of_guid(const uint8_t *guid);

/* Fails if that is no id, as the image would pass for a whole disk. */
bool block_set_parent(struct block_image *image, struct block_id parent, struct error *error);
