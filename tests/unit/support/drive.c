#include "tests/unit/support/drive.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

#include "devices/bytes.h"

struct drive_change {
    enum { CHANGE_WRITE, CHANGE_RESIZE, CHANGE_SYNC } kind;
    uint64_t offset, size;
    uint8_t *bytes;
};

static void *copy_of(const void *bytes, size_t size)
{
    void *copy = calloc(1, size + 1);
    if (bytes)
        memcpy(copy, bytes, size);
    return copy;
}

static void set_size(struct drive *drive, size_t size)
{
    if (size > drive->size) {
        drive->bytes = realloc(drive->bytes, size);
        memset(drive->bytes + drive->size, 0, size - drive->size);
    }
    drive->size = size;
}

static void apply(struct drive *drive, struct drive_change change)
{
    if (change.kind == CHANGE_RESIZE)
        set_size(drive, change.size);
    if (change.kind == CHANGE_WRITE) {
        set_size(drive, max_u64(drive->size, change.offset + change.size));
        memcpy(drive->bytes + change.offset, change.bytes, change.size);
    }
}

static int record(struct drive *drive, struct drive_change change, int failure)
{
    if (failure) {
        free(change.bytes);
        return failure;
    }
    uv_mutex_lock(&drive->lock);
    apply(drive, change);
    if (!(drive->change_count & (drive->change_count - 1)))
        drive->changes = realloc(drive->changes, (2 * drive->change_count + 1) * sizeof change);
    drive->changes[drive->change_count++] = change;
    uv_mutex_unlock(&drive->lock);
    return 0;
}

static int64_t transfer(void *storage, bool write, const uv_buf_t *buffers, unsigned count,
                        uint64_t offset)
{
    struct drive *drive = storage;
    struct block_data data = {buffers, 0, 0};
    for (unsigned i = 0; i < count; i++) {
        data.size += buffers[i].len;
        if ((offset | (uintptr_t)buffers[i].base | buffers[i].len) % drive->alignment) {
            drive->misaligned++;
            return UV_EINVAL;
        }
    }
    if (write) {
        struct drive_change change = {CHANGE_WRITE, offset, data.size, copy_of(NULL, data.size)};
        block_data_gather(data, change.bytes);
        return record(drive, change, drive->write_failure) ?: (int64_t)data.size;
    }
    uv_mutex_lock(&drive->lock);
    data.size = min_u64(data.size, drive->size - min_u64(offset, drive->size));
    block_data_scatter(data, drive->bytes + offset);
    uv_mutex_unlock(&drive->lock);
    return drive->read_failure ?: (int64_t)data.size;
}

static int sync_drive(void *storage)
{
    struct drive *drive = storage;
    drive->syncs++;
    return record(drive, (struct drive_change){.kind = CHANGE_SYNC}, drive->sync_failure);
}

static int resize(void *storage, uint64_t size)
{
    struct drive *drive = storage;
    return record(drive, (struct drive_change){.kind = CHANGE_RESIZE, .size = size},
                  drive->write_failure);
}

/* Like a block device, it frees only whole blocks. */
static int punch(void *storage, uint64_t offset, uint64_t size)
{
    struct drive *drive = storage;
    if ((offset | size) % drive->alignment)
        return UV_ENOTSUP;
    return record(drive, (struct drive_change){CHANGE_WRITE, offset, size, copy_of(NULL, size)},
                  drive->write_failure);
}

struct drive *drive_create(const void *bytes, size_t size, uint32_t alignment)
{
    struct drive *drive = calloc(1, sizeof *drive);
    uv_mutex_init(&drive->lock);
    drive->alignment = alignment;
    drive->bytes = copy_of(bytes, size);
    drive->first_bytes = copy_of(bytes, size);
    drive->size = drive->first_size = size;
    return drive;
}

void drive_destroy(struct drive *drive)
{
    for (size_t i = 0; i < drive->change_count; i++)
        free(drive->changes[i].bytes);
    uv_mutex_destroy(&drive->lock);
    free(drive->changes);
    free(drive->first_bytes);
    free(drive->bytes);
    free(drive);
}

struct block_image *drive_open(struct drive *drive, enum block_format format, bool writable,
                               struct block_image *below)
{
    static const struct block_storage_ops ops = {transfer, sync_drive, resize, punch};
    struct error error;
    struct block_file *file = malloc(sizeof *file);
    block_file_init(file, &ops, drive,
                    (struct host_disk_alignment){drive->alignment, drive->alignment}, drive->size);
    struct block_image *image = block_image_open(file, format, writable, below, &error);
    if (!image)
        fail_msg("%s", error.message);
    return image;
}

struct block *drive_open_disk(struct drive *drive, struct block_config config)
{
    struct error error;
    config.serial = "disk0";
    struct block *block = block_open_image(
        drive_open(drive, BLOCK_RAW, !config.read_only && !config.cdrom, NULL), &config, &error);
    assert_non_null(block);
    return block;
}

struct drive *drive_after_power_cut(const struct drive *drive, size_t changes, unsigned *seed)
{
    struct drive *after = drive_create(drive->first_bytes, drive->first_size, drive->alignment);
    size_t synced = changes;
    while (synced && drive->changes[synced - 1].kind != CHANGE_SYNC)
        synced--;
    for (size_t i = 0; i < changes; i++) {
        struct drive_change change = drive->changes[i];
        *seed = *seed * 1103515245 + 12345;
        unsigned fate = i < synced ? 0 : *seed >> 16 & 3; /* lasts, is lost, or is torn */
        if (fate == 0)
            apply(after, change);
        for (uint64_t at = 0; fate > 1 && change.kind == CHANGE_WRITE && at < change.size;
             at += 512)
            if ((*seed = *seed * 1103515245 + 12345) >> 16 & 1)
                apply(after,
                      (struct drive_change){CHANGE_WRITE, change.offset + at,
                                            min_u64(512, change.size - at), change.bytes + at});
    }
    return after;
}
