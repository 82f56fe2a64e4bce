/* Tables in memory, and the order in which their changes reach the drive. */
#include <stdlib.h>

#include "devices/block/qcow2/qcow2.h"

enum { WRITE_UNIT = 4096 };

struct qcow2_table *qcow2_table_create(size_t size, enum qcow2_stage stage, struct error *error)
{
    struct qcow2_table *table = calloc(1, sizeof *table + size);
    if (!table) {
        block_no_memory(error);
        return NULL;
    }
    table->size = size;
    table->stage = stage;
    return table;
}

struct qcow2_table *qcow2_table_load(struct qcow2 *qcow2, uint64_t offset, size_t size,
                                     enum qcow2_stage stage, const char *what, struct error *error)
{
    struct block_image *image = qcow2->image;
    if (offset & (image->cluster_size - 1)) {
        block_damaged(error, "%s is not aligned", what);
        return NULL;
    }
    if (size && !block_image_holds(image, offset, size, what, error))
        return NULL;
    struct qcow2_table *table = qcow2_table_create(size, stage, error);
    if (!table || !block_file_read(image->file, offset, BLOCK_DATA(table->entries, size), error)) {
        free(table);
        return NULL;
    }
    table->offset = offset;
    return table;
}

void qcow2_touch(struct qcow2 *qcow2, struct qcow2_table *table, size_t offset, size_t size)
{
    if (table->dirty_end == 0) {
        table->dirty_start = offset;
        table->next_dirty = qcow2->dirty;
        qcow2->dirty = table;
    }
    table->dirty_start = min_u64(table->dirty_start, offset);
    table->dirty_end = max_u64(table->dirty_end, offset + size);
}

void qcow2_set(struct qcow2 *qcow2, struct qcow2_table *table, size_t index, uint64_t value)
{
    __atomic_store_n(&table->entries[index], __builtin_bswap64(value), __ATOMIC_RELEASE);
    qcow2_touch(qcow2, table, index * 8, 8);
}

void qcow2_set_header(struct qcow2 *qcow2, size_t offset, size_t size, uint64_t value)
{
    uint8_t bytes[8];
    store_be64(bytes, value);
    memcpy((char *)qcow2->header->entries + offset, bytes + 8 - size, size);
    qcow2_touch(qcow2, qcow2->header, offset, size);
}

struct qcow2_table *qcow2_table_enlarge(struct qcow2 *qcow2, struct qcow2_table *old, size_t size,
                                        struct error *error)
{
    if (size > QCOW2_TABLE_SIZE_MAX) {
        block_unsupported(error, "so large a disk with so small a cluster size");
        return NULL;
    }
    struct qcow2_table *table = qcow2_table_create(size, old->stage, error);
    if (!table)
        return NULL;
    memcpy(table->entries, old->entries, old->size);
    for (struct qcow2_table **link = &qcow2->dirty; *link; link = &(*link)->next_dirty) {
        if (*link == old) {
            *link = old->next_dirty;
            break;
        }
    }
    qcow2_release(qcow2, old->offset, old->offset + old->size);
    free(old);
    return table;
}

static enum qcow2_stage stage_of(const struct qcow2_table *table)
{
    return table->fresh ? QCOW2_CONTENTS : table->stage;
}

static bool commit_stage(struct qcow2 *qcow2, enum qcow2_stage stage, struct error *error)
{
    struct block_file *file = qcow2->image->file;
    bool written = stage == QCOW2_CONTENTS;
    for (struct qcow2_table *table = qcow2->dirty; table; table = table->next_dirty) {
        if (stage_of(table) != stage)
            continue;
        size_t start = align_down(table->dirty_start, WRITE_UNIT);
        size_t end = min_u64(align_up(table->dirty_end, WRITE_UNIT), table->size);
        if (!block_file_write(file, table->offset + start,
                              BLOCK_DATA((char *)table->entries + start, end - start), error))
            return false;
        written = true;
    }
    if (written && !block_file_sync(file, error))
        return false;
    for (struct qcow2_table **link = &qcow2->dirty, *table; (table = *link);) {
        if (stage_of(table) == stage) {
            *link = table->next_dirty;
            table->dirty_end = 0;
            table->fresh = false;
        } else {
            link = &table->next_dirty;
        }
    }
    return true;
}

bool qcow2_commit(struct qcow2 *qcow2, struct error *error)
{
    for (enum qcow2_stage stage = 0; stage < QCOW2_STAGES; stage++)
        if (!commit_stage(qcow2, stage, error))
            return false;
    return !qcow2->released ||
           (qcow2_uncount_released(qcow2, error) && commit_stage(qcow2, QCOW2_CONTENTS, error));
}

bool qcow2_flush(struct block_image *image, struct error *error)
{
    struct qcow2 *qcow2 = image->details;
    uv_mutex_lock(&qcow2->lock);
    bool clean = !qcow2->dirty && !qcow2->released;
    bool ok = clean || qcow2_commit(qcow2, error);
    uv_mutex_unlock(&qcow2->lock);
    return clean ? block_file_sync(image->file, error) : ok;
}
