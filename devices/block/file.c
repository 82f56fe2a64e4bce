#include "devices/block/file.h"

#include <stdlib.h>

#include "devices/bytes.h"

enum { BOUNCE_SIZE_MAX = 1 << 20, LISTED_MAX = 256 };

static int64_t host_transfer(void *storage, bool write, const uv_buf_t *buffers, unsigned count,
                             uint64_t offset)
{
    return host_disk_transfer(*(uv_file *)storage, write, buffers, count, offset);
}

static int host_sync(void *storage)
{
    uv_fs_t call;
    return uv_fs_fdatasync(NULL, &call, *(uv_file *)storage, NULL);
}

static int host_resize(void *storage, uint64_t size)
{
    return host_disk_resize(*(uv_file *)storage, size);
}

static int host_punch(void *storage, uint64_t offset, uint64_t size)
{
    return host_disk_punch(*(uv_file *)storage, offset, size);
}

static bool check(int64_t status, const char *action, struct error *error)
{
    if (status >= 0)
        return true;
    if (host_disk_is_full((int)status))
        return error_set(error, ERR_NO_SPACE, "the host's disk is full; make room on it");
    char cause[128];
    return error_set(error, ERR_IO_ERROR, "cannot %s the image: %s", action,
                     uv_strerror_r((int)status, cause, sizeof cause));
}

void block_file_init(struct block_file *file, const struct block_storage_ops *ops, void *storage,
                     struct host_disk_alignment alignment, uint64_t size)
{
    *file = (struct block_file){
        .ops = ops, .storage = storage, .descriptor = -1, .alignment = alignment, .size = size};
    uv_rwlock_init(&file->lock);
    uv_mutex_init(&file->sync_lock);
}

bool block_file_open(struct block_file *file, uv_file descriptor, struct error *error)
{
    static const struct block_storage_ops ops = {host_transfer, host_sync, host_resize, host_punch};
    int64_t size = host_disk_size(descriptor);
    if (!check(size, "measure", error))
        return false;
    block_file_init(file, &ops, &file->descriptor, host_disk_alignment(descriptor), (uint64_t)size);
    file->descriptor = descriptor;
    return true;
}

void block_file_close(struct block_file *file)
{
    uv_rwlock_destroy(&file->lock);
    uv_mutex_destroy(&file->sync_lock);
}

bool block_file_accepts(const struct block_file *file, const uv_buf_t *buffers, unsigned count,
                        uint64_t offset)
{
    uintptr_t addresses = 0;
    for (unsigned i = 0; i < count; i++) {
        addresses |= (uintptr_t)buffers[i].base;
        offset |= buffers[i].len;
    }
    return count <= BLOCK_FILE_BUFFERS_MAX && !(addresses & (file->alignment.memory - 1)) &&
           !(offset & (file->alignment.offset - 1));
}

/* Moves all of `data`, which is aligned. */
static int64_t transfer(struct block_file *file, bool write, uint64_t offset,
                        struct block_data data)
{
    while (data.size) {
        if (!write && offset >= file->size)
            break;
        uv_buf_t buffers[LISTED_MAX];
        unsigned count = LISTED_MAX;
        block_data_list(data, buffers, &count);
        int64_t moved = file->ops->transfer(file->storage, write, buffers, count, offset);
        if (moved <= 0)
            return moved < 0 ? moved : UV_EIO; /* someone has cut the file short */
        block_data_take(&data, (uint64_t)moved);
        offset += (uint64_t)moved;
    }
    block_data_scatter(data, NULL);
    return 0;
}

/* Moves `data` by way of whole host blocks. */
static int64_t bounce(struct block_file *file, bool write, uint64_t offset, struct block_data data)
{
    uint64_t unit = file->alignment.offset;
    uint64_t start = align_down(offset, unit);
    uint64_t size = align_up(offset + data.size, unit) - start;
    char *memory = malloc(size + file->alignment.memory);
    if (!memory)
        return UV_ENOMEM;
    char *blocks = (char *)(uintptr_t)align_up((uintptr_t)memory, file->alignment.memory);
    int64_t status = 0;
    if (!write || size != data.size)
        status = transfer(file, false, start, BLOCK_DATA(blocks, size));
    if (status == 0 && write) {
        block_data_gather(data, blocks + (offset - start));
        status = transfer(file, true, start, BLOCK_DATA(blocks, size));
    } else if (status == 0) {
        block_data_scatter(data, blocks + (offset - start));
    }
    free(memory);
    return status;
}

static int64_t move(struct block_file *file, bool write, uint64_t offset, struct block_data data)
{
    int64_t status = 0;
    while (data.size && status == 0) {
        uv_buf_t buffers[LISTED_MAX];
        unsigned count = LISTED_MAX;
        uint64_t size = block_data_list(data, buffers, &count);
        if (block_file_accepts(file, buffers, count, offset)) {
            status = transfer(file, write, offset, block_data_take(&data, size));
        } else {
            size = min_u64(data.size, BOUNCE_SIZE_MAX);
            status = bounce(file, write, offset, block_data_take(&data, size));
        }
        offset += size;
    }
    return status;
}

bool block_file_read(struct block_file *file, uint64_t offset, struct block_data data,
                     struct error *error)
{
    return check(move(file, false, offset, data), "read", error);
}

bool block_file_write(struct block_file *file, uint64_t offset, struct block_data data,
                      struct error *error)
{
    uint64_t end = offset + data.size;
    uint64_t unit = file->alignment.offset;
    if (!((offset | end) & (unit - 1)) && end <= file->size) {
        uv_rwlock_rdlock(&file->lock);
        int64_t status = move(file, true, offset, data);
        uv_rwlock_rdunlock(&file->lock);
        return check(status, "write", error);
    }
    uv_rwlock_wrlock(&file->lock);
    uint64_t size = max_u64(file->size, end);
    int64_t status = size > file->size ? file->ops->resize(file->storage, size) : 0;
    if (status == 0) {
        file->size = size;
        status = move(file, true, offset, data);
    }
    if (status == 0 && align_up(end, unit) > size)
        status = file->ops->resize(file->storage, size); /* drops the padding of the last block */
    uv_rwlock_wrunlock(&file->lock);
    return check(status, "write", error);
}

static bool write_zeros(struct block_file *file, uint64_t offset, uint64_t size,
                        struct error *error)
{
    char *zeros = calloc(1, min_u64(size, BOUNCE_SIZE_MAX));
    bool ok = zeros || check(UV_ENOMEM, "write", error);
    for (uint64_t done = 0; ok && done < size; done += BOUNCE_SIZE_MAX)
        ok = block_file_write(file, offset + done,
                              BLOCK_DATA(zeros, min_u64(size - done, BOUNCE_SIZE_MAX)), error);
    free(zeros);
    return ok;
}

bool block_file_clear(struct block_file *file, uint64_t offset, uint64_t size, bool must_be_zero,
                      struct error *error)
{
    uv_rwlock_rdlock(&file->lock);
    int status = file->ops->punch(file->storage, offset, size);
    uv_rwlock_rdunlock(&file->lock);
    if (status != UV_ENOTSUP)
        return check(status, "free space in", error);
    return !must_be_zero || write_zeros(file, offset, size, error);
}

bool block_file_extend(struct block_file *file, uint64_t size, struct error *error)
{
    if (size <= file->size)
        return true;
    uv_rwlock_wrlock(&file->lock);
    int status = size > file->size ? file->ops->resize(file->storage, size) : 0;
    if (status == 0)
        file->size = max_u64(file->size, size);
    uv_rwlock_wrunlock(&file->lock);
    return check(status, "extend", error);
}

/* The host drops what it failed to write back and tells only one caller, so a second sync, later or
 * at the same time, would succeed falsely. Callers that wait together share the next one. */
bool block_file_sync(struct block_file *file, struct error *error)
{
    uint64_t earlier = file->syncs_begun;
    uv_mutex_lock(&file->sync_lock);
    if (!file->sync_failure && file->syncs_begun == earlier) {
        file->syncs_begun++;
        file->sync_failure = file->ops->sync(file->storage);
    }
    int status = file->sync_failure;
    uv_mutex_unlock(&file->sync_lock);
    if (!status)
        return true;
    char cause[128];
    return error_set(error, ERR_IO_ERROR, "the host has lost writes to the image: %s",
                     uv_strerror_r(status, cause, sizeof cause));
}
