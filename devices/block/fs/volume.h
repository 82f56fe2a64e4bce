/* The parts of a guest's disk that can hold a file system: partitions, logical volumes, or the
 * whole disk. All that is read here was written by a guest and is untrusted. */
#pragma once

#include "devices/block/image.h"

enum { VOLUME_SPANS_MAX = 32 };

struct volume {
    struct block_image *disk;
    char name[80]; /* for messages, such as "partition 2" */
    uint64_t size;
    unsigned span_count;
    struct volume_span {
        uint64_t start, size; /* on the disk */
    } spans[VOLUME_SPANS_MAX];
};

/* These three fail for a range that is not inside the volume. */
bool volume_read(const struct volume *volume, uint64_t offset, void *data, size_t size,
                 struct error *error);
bool volume_write(const struct volume *volume, uint64_t offset, const void *data, size_t size,
                  struct error *error);
bool volume_erase(const struct volume *volume, uint64_t offset, uint64_t size, struct error *error);

/* Erases neighbouring ranges with one call. Begin with {volume}, and end with eraser_finish(). */
struct eraser {
    const struct volume *volume;
    uint64_t offset, size;
};

bool eraser_add(struct eraser *eraser, uint64_t offset, uint64_t size, struct error *error);
bool eraser_finish(struct eraser *eraser, struct error *error);

enum volume_kind {
    VOLUME_BLANK,
    VOLUME_UNKNOWN, /* also one with the signatures of two kinds */
    VOLUME_EXT,
    VOLUME_FAT,
    VOLUME_SWAP,
    VOLUME_LVM, /* only one whose logical volumes cannot be visited */
    VOLUME_XFS,
    VOLUME_BTRFS,
    VOLUME_NTFS,
    VOLUME_ENCRYPTED,
};

bool volume_identify(const struct volume *volume, enum volume_kind *kind, struct error *error);

/* Says why a volume of that kind cannot be read. */
const char *volume_kind_text(enum volume_kind kind);

/* Visits each volume of the disk, until the visitor fails. */
typedef bool volume_visitor(void *context, const struct volume *volume, enum volume_kind kind,
                            struct error *error);
bool volumes_visit(struct block_image *disk, volume_visitor *visit, void *context,
                   struct error *error);

/* For volumes_visit(): identifies one volume and visits it, or the logical volumes in it. */
bool volume_visit(const struct volume *volume, volume_visitor *visit, void *context,
                  struct error *error);
bool lvm_visit(const struct volume *physical, volume_visitor *visit, void *context,
               struct error *error);

/* Linux's swap space, whose first page ends with a signature. */
enum { SWAP_HEADER_SIZE = 4096 };
bool swap_is_header(const uint8_t page[static SWAP_HEADER_SIZE]);

/* Turns the header of a hibernated guest's swap space back into a plain one. */
bool swap_reset_header(const struct volume *volume, uint64_t offset, struct error *error);

/* Each zeroes what no file uses. They fail with ERR_UNSUPPORTED_IMAGE before any change if the
 * volume has a feature that is not understood. */
bool swap_erase_unused(const struct volume *volume, struct error *error);
bool fat_erase_unused(const struct volume *volume, struct error *error);
bool xfs_erase_unused(const struct volume *volume, struct error *error);
bool btrfs_erase_unused(const struct volume *volume, struct error *error);

/* Fails for a file system whose log only the guest can replay. */
bool volume_not_unmounted(struct error *error);

static inline bool bit_is_set(const uint8_t *bitmap, uint64_t index)
{
    return bitmap[index / 8] >> index % 8 & 1;
}

static inline void bit_set(uint8_t *bitmap, uint64_t index)
{
    bitmap[index / 8] |= (uint8_t)(1 << index % 8);
}
