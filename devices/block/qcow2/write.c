/* Writing guest data. A cluster that is not yet this image's own is filled in a new place, and
 * enters the map only when it is whole. */
#include <stdlib.h>

#include "devices/block/qcow2/qcow2.h"

static bool is_own(const struct block_extent *extent)
{
    return extent->kind == BLOCK_PLAIN && !extent->shared;
}

/* The L2 table for `offset`, made or copied if it is not this image's own. Needs the lock. */
static struct qcow2_table *own_l2(struct qcow2 *qcow2, uint64_t offset, struct error *error)
{
    size_t index = offset / qcow2_l2_span(qcow2);
    if (!qcow2_l2_load(qcow2, index, error))
        return NULL;
    struct qcow2_table *table = qcow2->l2[index];
    if (table && qcow2_get(qcow2->l1, index) & QCOW2_EXCLUSIVE)
        return table;
    if (!table && !(table = qcow2_table_create(qcow2->image->cluster_size, QCOW2_MAPPING, error)))
        return NULL;
    uint64_t old = table->offset;
    if (!qcow2_place(qcow2, table, error)) {
        if (!old)
            free(table);
        return NULL;
    }
    if (old)
        qcow2_release(qcow2, old, old + table->size);
    qcow2->l2[index] = table;
    qcow2_set(qcow2, qcow2->l1, index, table->offset | QCOW2_EXCLUSIVE);
    return table;
}

/* Points whole clusters under one L2 table at `location` onwards, or at zeros if that is 0. */
static bool remap(struct qcow2 *qcow2, const struct qcow2_range *range, uint64_t location,
                  struct error *error)
{
    uint64_t cluster_size = qcow2->image->cluster_size;
    struct qcow2_table *table = own_l2(qcow2, range->start, error);
    if (!table || (location && !qcow2_count(qcow2, location, range->end - range->start, error)))
        return false;
    for (uint64_t offset = range->start; offset < range->end; offset += cluster_size) {
        size_t index = offset % qcow2_l2_span(qcow2) >> qcow2->cluster_bits;
        uint64_t entry = qcow2_get(table, index);
        struct qcow2_range old = {.start = entry & QCOW2_OFFSET_MASK};
        old.end = old.start ? old.start + cluster_size : 0;
        if (entry & QCOW2_COMPRESSED)
            old = qcow2_packed_range(qcow2, entry);
        qcow2_release(qcow2, old.start, old.end);
        qcow2_set(qcow2, table, index,
                  location ? (location + offset - range->start) | QCOW2_EXCLUSIVE : QCOW2_ZERO);
    }
    return true;
}

static bool is_being_filled(const struct qcow2 *qcow2, const struct qcow2_range *range)
{
    for (const struct qcow2_range *other = qcow2->filling; other; other = other->next)
        if (other->start < range->end && range->start < other->end)
            return true;
    return false;
}

/* Maps the start of a range once no other thread is filling its clusters. Needs the lock. */
static bool map_settled(struct qcow2 *qcow2, uint64_t offset, uint64_t size,
                        struct block_extent *extent, struct qcow2_range *clusters,
                        struct error *error)
{
    uint64_t cluster_size = qcow2->image->cluster_size;
    while (qcow2_map(qcow2->image, offset, size, extent, error)) {
        clusters->start = align_down(offset, cluster_size);
        clusters->end = align_up(offset + extent->size, cluster_size);
        if (!is_being_filled(qcow2, clusters))
            return true;
        uv_cond_wait(&qcow2->filled, &qcow2->lock);
    }
    return false;
}

/* Carries the bytes that a write leaves alone over to the new cluster, which starts as zeros. */
static bool carry_over(struct block_image *image, uint64_t start, uint64_t end, uint64_t location,
                       struct error *error)
{
    struct block_extent extent;
    size_t size = end - start;
    if (size == 0)
        return true;
    if (!block_image_map(image, start, size, &extent, error))
        return false;
    if (extent.kind == BLOCK_ZEROS && extent.size == size)
        return true;
    void *bytes = malloc(size);
    if (!bytes)
        return block_no_memory(error);
    bool ok = block_image_read(image, start, BLOCK_DATA(bytes, size), error) &&
              block_file_write(image->file, location, BLOCK_DATA(bytes, size), error);
    free(bytes);
    return ok;
}

/* Fills new clusters, with `data` or else zeros at `offset`. Drops the lock meanwhile. */
static bool fill(struct qcow2 *qcow2, struct qcow2_range *clusters, uint64_t offset, uint64_t size,
                 const struct block_data *data, struct error *error)
{
    struct block_image *image = qcow2->image;
    uint64_t location;
    if (!qcow2_reserve(qcow2, clusters->end - clusters->start, &location, error))
        return false;
    clusters->next = qcow2->filling;
    qcow2->filling = clusters;
    uv_mutex_unlock(&qcow2->lock);

    uint64_t at = location + offset - clusters->start;
    bool ok = carry_over(image, clusters->start, offset, location, error) &&
              (!data || block_file_write(image->file, at, *data, error)) &&
              carry_over(image, offset + size, clusters->end, at + size, error);

    uv_mutex_lock(&qcow2->lock);
    struct qcow2_range **link = &qcow2->filling;
    while (*link != clusters)
        link = &(*link)->next;
    *link = clusters->next;
    uv_cond_broadcast(&qcow2->filled);
    return ok && remap(qcow2, clusters, location, error);
}

bool qcow2_write(struct block_image *image, uint64_t offset, struct block_data data,
                 struct error *error)
{
    struct qcow2 *qcow2 = image->details;
    while (data.size) {
        struct block_extent extent;
        struct qcow2_range clusters;
        bool ok = qcow2_map(image, offset, data.size, &extent, error);
        if (ok && !is_own(&extent)) {
            uv_mutex_lock(&qcow2->lock);
            ok = map_settled(qcow2, offset, data.size, &extent, &clusters, error);
            if (ok && !is_own(&extent))
                ok = fill(qcow2, &clusters, offset, extent.size,
                          &(struct block_data){data.buffers, data.skip, extent.size}, error);
            uv_mutex_unlock(&qcow2->lock);
        }
        if (!ok)
            return false;
        struct block_data piece = block_data_take(&data, extent.size);
        if (is_own(&extent) && !block_file_write(image->file, extent.location, piece, error))
            return false;
        offset += extent.size;
    }
    return true;
}

/* Clears the start of an extent that is not this image's own, and cuts it to what was done. */
static bool clear_foreign(struct qcow2 *qcow2, uint64_t offset, struct block_extent *extent,
                          bool must_be_zero, struct error *error)
{
    struct block_image *image = qcow2->image;
    struct block_extent seen;
    if (!block_image_map(image, offset, extent->size, &seen, error))
        return false;
    if (seen.kind == BLOCK_ZEROS && seen.size == extent->size)
        return true;
    struct qcow2_range clusters = {.start = align_down(offset, image->cluster_size)};
    bool whole = clusters.start == offset && extent->size >= image->cluster_size;
    clusters.end = clusters.start +
                   (whole ? align_down(extent->size, image->cluster_size) : image->cluster_size);
    extent->size = min_u64(extent->size, clusters.end - offset);
    if (whole && qcow2->version >= 3)
        return remap(qcow2, &clusters, 0, error);
    return !must_be_zero || fill(qcow2, &clusters, offset, extent->size, NULL, error);
}

bool qcow2_clear(struct block_image *image, uint64_t offset, uint64_t size, bool must_be_zero,
                 struct error *error)
{
    struct qcow2 *qcow2 = image->details;
    struct block_extent extent;
    for (uint64_t end = offset + size; offset < end; offset += extent.size) {
        struct qcow2_range clusters;
        uv_mutex_lock(&qcow2->lock);
        bool ok = map_settled(qcow2, offset, end - offset, &extent, &clusters, error) &&
                  (is_own(&extent) || clear_foreign(qcow2, offset, &extent, must_be_zero, error));
        uv_mutex_unlock(&qcow2->lock);
        if (!ok || (is_own(&extent) && !block_file_clear(image->file, extent.location, extent.size,
                                                         must_be_zero, error)))
            return false;
    }
    return true;
}
