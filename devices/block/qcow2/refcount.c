/* Handing out clusters, and keeping their reference counts for other tools. */
#include <stdlib.h>

#include "devices/block/qcow2/qcow2.h"

static unsigned block_bits(const struct qcow2 *qcow2)
{
    return qcow2->cluster_bits + 3 - qcow2->refcount_order;
}

/* Counts narrower than a byte fill it from the low bit up; wider ones are big-endian. */
static uint64_t get_count(const struct qcow2 *qcow2, const struct qcow2_table *block, size_t index)
{
    unsigned width = 1U << qcow2->refcount_order;
    const uint8_t *at = (const uint8_t *)block->entries + index * width / 8;
    if (width < 8)
        return *at >> index * width % 8 & ((1U << width) - 1);
    uint64_t count = 0;
    for (unsigned i = 0; i < width / 8; i++)
        count = count << 8 | at[i];
    return count;
}

static void set_count(struct qcow2 *qcow2, struct qcow2_table *block, size_t index, uint64_t count)
{
    unsigned width = 1U << qcow2->refcount_order;
    uint8_t *at = (uint8_t *)block->entries + index * width / 8;
    if (width < 8)
        *at ^= (get_count(qcow2, block, index) ^ count) << index * width % 8;
    for (unsigned i = width / 8; i--; count >>= 8)
        at[i] = (uint8_t)count;
    qcow2_touch(qcow2, block, index * width / 8, (width + 7) / 8);
}

bool qcow2_reserve(struct qcow2 *qcow2, uint64_t size, uint64_t *offset, struct error *error)
{
    uint64_t end = qcow2->end + align_up(size, qcow2->image->cluster_size);
    if (!block_file_extend(qcow2->image->file, end, error))
        return false;
    *offset = qcow2->end;
    qcow2->end = end;
    return true;
}

static void settle(struct qcow2 *qcow2, struct qcow2_table *table, uint64_t offset)
{
    table->offset = offset;
    table->fresh = true;
    qcow2_touch(qcow2, table, 0, table->size);
}

/* The refcount structures count themselves, so making them must not stop halfway. They therefore
 * take clusters without touching the file, which grows when they are written. */
static bool place_bookkeeping(struct qcow2 *qcow2, struct qcow2_table *table, struct error *error)
{
    settle(qcow2, table, qcow2->end);
    qcow2->end += table->size;
    return qcow2_count(qcow2, table->offset, table->size, error);
}

bool qcow2_place(struct qcow2 *qcow2, struct qcow2_table *table, struct error *error)
{
    uint64_t offset;
    if (!qcow2_reserve(qcow2, table->size, &offset, error) ||
        !qcow2_count(qcow2, offset, table->size, error))
        return false;
    settle(qcow2, table, offset);
    return true;
}

static bool grow_directory(struct qcow2 *qcow2, struct error *error)
{
    size_t old_count = qcow2->directory->size / 8;
    size_t size = align_up(((qcow2->end >> qcow2->cluster_bits >> block_bits(qcow2)) + 1) * 16,
                           qcow2->image->cluster_size);
    struct qcow2_table **blocks = realloc(qcow2->refcounts, size / 8 * sizeof *blocks);
    if (!blocks)
        return block_no_memory(error);
    memset(blocks + old_count, 0, (size / 8 - old_count) * sizeof *blocks);
    qcow2->refcounts = blocks;
    struct qcow2_table *directory = qcow2_table_enlarge(qcow2, qcow2->directory, size, error);
    if (!directory)
        return false;
    qcow2->directory = directory;
    qcow2_set_header(qcow2, QCOW2_AT_DIRECTORY_OFFSET, 8, qcow2->end);
    qcow2_set_header(qcow2, QCOW2_AT_DIRECTORY_CLUSTERS, 4, size >> qcow2->cluster_bits);
    return place_bookkeeping(qcow2, directory, error);
}

static uint64_t block_offset(const struct qcow2 *qcow2, size_t index)
{
    return index < qcow2->directory->size / 8 ? align_down(qcow2_get(qcow2->directory, index), 512)
                                              : 0;
}

/* The refcount block at `index`, read or made if need be. */
static struct qcow2_table *find_block(struct qcow2 *qcow2, size_t index, struct error *error)
{
    size_t size = qcow2->image->cluster_size;
    if (index >= qcow2->directory->size / 8 && !grow_directory(qcow2, error))
        return NULL;
    if (qcow2->refcounts[index])
        return qcow2->refcounts[index];
    uint64_t offset = block_offset(qcow2, index);
    struct qcow2_table *block =
        offset ? qcow2_table_load(qcow2, offset, size, QCOW2_CONTENTS, "a refcount block", error)
               : qcow2_table_create(size, QCOW2_CONTENTS, error);
    qcow2->refcounts[index] = block;
    if (!block || offset)
        return block;
    qcow2_set(qcow2, qcow2->directory, index, qcow2->end);
    return place_bookkeeping(qcow2, block, error) ? block : NULL;
}

bool qcow2_count(struct qcow2 *qcow2, uint64_t offset, uint64_t size, struct error *error)
{
    uint64_t mask = (UINT64_C(1) << block_bits(qcow2)) - 1;
    for (uint64_t cluster = offset >> qcow2->cluster_bits;
         cluster << qcow2->cluster_bits < offset + size; cluster++) {
        struct qcow2_table *block = find_block(qcow2, cluster >> block_bits(qcow2), error);
        if (!block)
            return false;
        set_count(qcow2, block, cluster & mask, 1);
    }
    return true;
}

void qcow2_release(struct qcow2 *qcow2, uint64_t start, uint64_t end)
{
    struct qcow2_range *range = start < end ? malloc(sizeof *range) : NULL;
    if (!range)
        return; /* at worst, a leaked cluster */
    *range = (struct qcow2_range){start, end, qcow2->released};
    qcow2->released = range;
}

bool qcow2_uncount_released(struct qcow2 *qcow2, struct error *error)
{
    uint64_t mask = (UINT64_C(1) << block_bits(qcow2)) - 1;
    for (struct qcow2_range *range; (range = qcow2->released); free(range)) {
        while (range->start < range->end) {
            uint64_t cluster = range->start >> qcow2->cluster_bits;
            if (!block_offset(qcow2, cluster >> block_bits(qcow2)))
                break;
            struct qcow2_table *block = find_block(qcow2, cluster >> block_bits(qcow2), error);
            if (!block)
                return false;
            uint64_t count = get_count(qcow2, block, cluster & mask);
            set_count(qcow2, block, cluster & mask, count ? count - 1 : 0);
            range->start = (cluster + 1) << qcow2->cluster_bits;
        }
        qcow2->released = range->next;
    }
    return true;
}
