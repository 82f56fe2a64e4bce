#include "devices/block/fs/volume.h"

#include <stdlib.h>

#include "devices/bytes.h"

enum operation { OPERATION_READ, OPERATION_WRITE, OPERATION_ERASE };

static bool span_operate(struct block_image *disk, enum operation operation, uint64_t offset,
                         char *data, uint64_t size, struct error *error)
{
    if (operation == OPERATION_READ)
        return block_image_read(disk, offset, BLOCK_DATA(data, size), error);
    if (operation == OPERATION_WRITE)
        return disk->driver->write(disk, offset, BLOCK_DATA(data, size), error);
    return disk->driver->clear(disk, offset, size, true, error);
}

static bool operate(const struct volume *volume, enum operation operation, uint64_t offset,
                    char *data, uint64_t size, struct error *error)
{
    if (offset > volume->size || size > volume->size - offset)
        return block_damaged(error, "its file system points past its own end");
    for (const struct volume_span *span = volume->spans; size; span++) {
        if (offset >= span->size) {
            offset -= span->size;
            continue;
        }
        uint64_t piece = min_u64(size, span->size - offset);
        if (!span_operate(volume->disk, operation, span->start + offset, data, piece, error))
            return false;
        data = data ? data + piece : NULL;
        size -= piece;
        offset = 0;
    }
    return true;
}

bool volume_read(const struct volume *volume, uint64_t offset, void *data, size_t size,
                 struct error *error)
{
    return operate(volume, OPERATION_READ, offset, data, size, error);
}

bool volume_write(const struct volume *volume, uint64_t offset, const void *data, size_t size,
                  struct error *error)
{
    return operate(volume, OPERATION_WRITE, offset, (char *)data, size, error);
}

bool volume_erase(const struct volume *volume, uint64_t offset, uint64_t size, struct error *error)
{
    return operate(volume, OPERATION_ERASE, offset, NULL, size, error);
}

bool volume_not_unmounted(struct error *error)
{
    return error_set(error, ERR_WRONG_STATE,
                     "it was not unmounted, so only the guest can tell which of its blocks are "
                     "free; start the VM, and end it with `berth stop`");
}

bool eraser_add(struct eraser *eraser, uint64_t offset, uint64_t size, struct error *error)
{
    if (offset != eraser->offset + eraser->size) {
        if (!eraser_finish(eraser, error))
            return false;
        eraser->offset = offset;
    }
    eraser->size += size;
    return true;
}

bool eraser_finish(struct eraser *eraser, struct error *error)
{
    uint64_t size = eraser->size;
    eraser->size = 0;
    return !size || volume_erase(eraser->volume, eraser->offset, size, error);
}

#define MAGIC(offset, text) offset, text, sizeof(text) - 1

enum { PROBE_SIZE = 68 << 10 }; /* reaches the superblock of btrfs */

static const struct {
    size_t offset;
    const char *bytes;
    size_t size;
    enum volume_kind kind;
} signatures[] = {
    {MAGIC(0x438, "\x53\xef"), VOLUME_EXT},       {MAGIC(0x36, "FAT12   "), VOLUME_FAT},
    {MAGIC(0x36, "FAT16   "), VOLUME_FAT},        {MAGIC(0x52, "FAT32   "), VOLUME_FAT},
    {MAGIC(512, "LABELONE"), VOLUME_LVM},         {MAGIC(0, "XFSB"), VOLUME_XFS},
    {MAGIC(0x10040, "_BHRfS_M"), VOLUME_BTRFS},   {MAGIC(3, "NTFS    "), VOLUME_NTFS},
    {MAGIC(0, "LUKS\xba\xbe"), VOLUME_ENCRYPTED}, {MAGIC(3, "-FVE-FS-"), VOLUME_ENCRYPTED},
};

static enum volume_kind kind_of(const uint8_t *start)
{
    unsigned matches = swap_is_header(start);
    enum volume_kind kind = VOLUME_SWAP;
    for (size_t i = 0; i < sizeof signatures / sizeof *signatures; i++) {
        if (memcmp(start + signatures[i].offset, signatures[i].bytes, signatures[i].size) == 0) {
            kind = signatures[i].kind;
            matches++;
        }
    }
    /* With two signatures, one is left over from an earlier use, and acting on it would do harm. */
    if (matches == 1)
        return kind;
    return bytes_are_zero(start, PROBE_SIZE) ? VOLUME_BLANK : VOLUME_UNKNOWN;
}

bool volume_identify(const struct volume *volume, enum volume_kind *kind, struct error *error)
{
    uint8_t *start = calloc(1, PROBE_SIZE);
    if (!start)
        return block_no_memory(error);
    bool ok = volume_read(volume, 0, start, min_u64(volume->size, PROBE_SIZE), error);
    *kind = kind_of(start);
    free(start);
    return ok;
}

const char *volume_kind_text(enum volume_kind kind)
{
    switch (kind) {
    case VOLUME_LVM: return "it is LVM with snapshots, pools or several disks";
    case VOLUME_NTFS: return "it is NTFS";
    case VOLUME_ENCRYPTED: return "it is encrypted";
    default: return "Berth does not know its kind";
    }
}

bool volume_visit(const struct volume *volume, volume_visitor *visit, void *context,
                  struct error *error)
{
    enum volume_kind kind = VOLUME_UNKNOWN;
    if (!volume_identify(volume, &kind, error))
        return false;
    bool ok = kind == VOLUME_LVM ? lvm_visit(volume, visit, context, error)
                                 : visit(context, volume, kind, error);
    return ok || error_prefix(error, "%s", volume->name);
}
