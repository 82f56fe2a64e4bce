/* The log of a VHDX that was not closed cleanly. It is a ring of entries, each of which has a
 * header, descriptors of changes, and a sector for each change that is not zeros. */
#include <stdlib.h>

#include "devices/block/foreign/vhdx.h"
#include "devices/block/fs/crc.h"
#include "devices/bytes.h"

enum { SECTOR = 4096, HEADER_SIZE = 64, DESCRIPTOR_SIZE = 32 };
enum { AT_SIZE = 8, AT_TAIL = 12, AT_SEQUENCE = 16, AT_COUNT = 24, AT_GUID = 32 };
enum { AT_FLUSHED_SIZE = 48, AT_FILE_SIZE = 56 };
enum { AT_TRAILING = 4, AT_LEADING = 8, AT_ZERO_SIZE = 8, AT_OFFSET = 16, AT_OWN_SEQUENCE = 24 };

/* Windows makes a log of 1 MiB, and a crash leaves a few changes in it. */
enum { LOG_SIZE_MAX = 16 << 20, CHANGES_MAX = 4096, CHANGED_MAX = 1 << 30 };

struct change {
    uint64_t offset, size;
    const uint8_t *bytes; /* NULL for zeros */
};

struct log {
    struct block_file replayed, *host;
    size_t size;
    uint8_t *ring;                        /* twice over, so that no entry wraps */
    bool is_entry[LOG_SIZE_MAX / SECTOR]; /* whether a valid one starts in that sector */
    uint64_t changed;                     /* bytes */
    size_t change_count;
    struct change changes[CHANGES_MAX];
};

bool vhdx_is_intact(const uint8_t *bytes, size_t size, const char *signature)
{
    uint32_t crc = fs_crc32c(fs_crc32c(UINT32_MAX, bytes, 4), &(uint32_t){0}, 4);
    return memcmp(bytes, signature, 4) == 0 &&
           load_le32(bytes + 4) == ~fs_crc32c(crc, bytes + 8, size - 8);
}

static uint64_t descriptors_end(const uint8_t *entry)
{
    return HEADER_SIZE + (uint64_t)load_le32(entry + AT_COUNT) * DESCRIPTOR_SIZE;
}

/* The signatures are checked before the checksum. As no two entries can then overlap, checking the
 * whole log takes linear time. */
static bool entry_is_valid(const struct log *log, const uint8_t *entry, const uint8_t *guid)
{
    uint64_t size = load_le32(entry + AT_SIZE), sequence = load_le64(entry + AT_SEQUENCE);
    uint64_t data = align_up(descriptors_end(entry), SECTOR);
    if (memcmp(entry, "loge", 4) != 0 || memcmp(entry + AT_GUID, guid, 16) != 0 ||
        size > log->size || data > size || load_le32(entry + AT_TAIL) >= log->size)
        return false;
    for (uint64_t at = HEADER_SIZE; at < descriptors_end(entry); at += DESCRIPTOR_SIZE) {
        if (load_le64(entry + at + AT_OWN_SEQUENCE) != sequence)
            return false;
        if (!memcmp(entry + at, "zero", 4))
            continue;
        if (memcmp(entry + at, "desc", 4) != 0 || data + SECTOR > size ||
            memcmp(entry + data, "data", 4) != 0)
            return false;
        data += SECTOR;
    }
    return data == size && vhdx_is_intact(entry, size, "loge");
}

static size_t entry_after(const struct log *log, size_t at)
{
    return (at + load_le32(log->ring + at + AT_SIZE)) % log->size;
}

static uint64_t sequence_at(const struct log *log, size_t at)
{
    return load_le64(log->ring + at + AT_SEQUENCE);
}

/* Whether valid entries with consecutive numbers lead to this one from the tail that it names. */
static bool is_head(const struct log *log, size_t head)
{
    size_t at = load_le32(log->ring + head + AT_TAIL);
    if (at % SECTOR || !log->is_entry[head / SECTOR])
        return false;
    for (uint64_t next = sequence_at(log, at);
         log->is_entry[at / SECTOR] && sequence_at(log, at) == next++; at = entry_after(log, at))
        if (at == head)
            return true;
    return false;
}

/* A data sector lacks its first and last bytes, which its descriptor has. */
static bool entry_take(struct log *log, uint8_t *entry, struct error *error)
{
    uint8_t *data = entry + align_up(descriptors_end(entry), SECTOR);
    for (uint8_t *at = entry + HEADER_SIZE; at < entry + descriptors_end(entry);
         at += DESCRIPTOR_SIZE) {
        struct change change = {load_le64(at + AT_OFFSET), load_le64(at + AT_ZERO_SIZE), NULL};
        if (!memcmp(at, "desc", 4)) {
            memcpy(data, at + AT_LEADING, 8);
            memcpy(data + SECTOR - 4, at + AT_TRAILING, 4);
            change = (struct change){change.offset, SECTOR, data};
            data += SECTOR;
        }
        if (change.offset > 2 * BLOCK_SIZE_MAX)
            return block_damaged(error, "its log has a change past any file's end");
        if (log->change_count == CHANGES_MAX || change.size > CHANGED_MAX - log->changed)
            return block_unsupported(error, "a log with over 4,096 changes, or 1 GiB of them");
        log->changed += change.size;
        log->changes[log->change_count++] = change;
    }
    return true;
}

static int64_t replayed_read(void *storage, bool write, const uv_buf_t *buffers, unsigned count,
                             uint64_t offset)
{
    (void)count;
    const struct log *log = storage;
    uint64_t end = offset + buffers->len;
    struct error error;
    if (write ||
        !block_file_read(log->host, offset, BLOCK_DATA(buffers->base, buffers->len), &error))
        return UV_EIO;
    for (const struct change *change = log->changes; change < log->changes + log->change_count;
         change++) {
        uint64_t from = max_u64(offset, change->offset);
        uint64_t to = min_u64(end, change->offset + change->size);
        if (from < to && change->bytes)
            memcpy(buffers->base + (from - offset), change->bytes + (from - change->offset),
                   to - from);
        else if (from < to)
            memset(buffers->base + (from - offset), 0, to - from);
    }
    return (int64_t)buffers->len;
}

static const struct block_storage_ops replayed_ops = {.transfer = replayed_read};

/* The newest whole run of entries counts. A log without one has nothing to replay. */
static bool changes_collect(struct log *log, const uint8_t *guid, struct error *error)
{
    for (size_t at = 0; at < log->size; at += SECTOR)
        log->is_entry[at / SECTOR] = entry_is_valid(log, log->ring + at, guid);
    size_t head = SIZE_MAX;
    for (size_t at = 0; at < log->size; at += SECTOR)
        if (is_head(log, at) && (head == SIZE_MAX || sequence_at(log, at) > sequence_at(log, head)))
            head = at;
    if (head == SIZE_MAX)
        return true;
    if (load_le64(log->ring + head + AT_FLUSHED_SIZE) > log->host->size)
        return block_damaged(error, "it is shorter than its log says, so it is cut short");
    log->replayed.size = max_u64(
        log->host->size, min_u64(load_le64(log->ring + head + AT_FILE_SIZE), 2 * BLOCK_SIZE_MAX));
    size_t at = load_le32(log->ring + head + AT_TAIL);
    for (; at != head; at = entry_after(log, at))
        if (!entry_take(log, log->ring + at, error))
            return false;
    return entry_take(log, log->ring + head, error);
}

bool vhdx_log_replay(struct block_image *image, const uint8_t *guid, uint64_t offset, size_t size,
                     struct error *error)
{
    if (size > LOG_SIZE_MAX)
        return block_unsupported(error, "a pending log of more than 16 MiB");
    if (!size || size % SECTOR)
        return block_damaged(error, "the size of its log is wrong");
    if (!block_image_holds(image, offset, size, "the log", error))
        return false;
    struct log *log = calloc(1, sizeof *log);
    if (!log)
        return block_no_memory(error);
    log->host = image->file;
    log->size = size;
    block_file_init(&log->replayed, &replayed_ops, log, (struct host_disk_alignment){1, 1},
                    log->host->size);
    image->file = &log->replayed;
    if (!(log->ring = malloc(2 * size)))
        return block_no_memory(error);
    if (!block_file_read(log->host, offset, BLOCK_DATA(log->ring, size), error))
        return false;
    memcpy(log->ring + size, log->ring, size);
    return changes_collect(log, guid, error);
}

void vhdx_log_close(struct block_image *image)
{
    if (image->file->ops != &replayed_ops)
        return;
    struct log *log = image->file->storage;
    image->file = log->host;
    block_file_close(&log->replayed);
    free(log->ring);
    free(log);
}
