/* Finding clusters, and unpacking the compressed ones. */
#include <inttypes.h>
#include <stdlib.h>
#include <zstd.h>

#include "devices/block/qcow2/qcow2.h"

enum { RAW_DEFLATE = -15, SUBCLUSTER_BITS = 5, SUBCLUSTERS = 1 << SUBCLUSTER_BITS };

bool qcow2_l2_load(struct qcow2 *qcow2, size_t index, struct error *error)
{
    uint64_t offset = qcow2_get(qcow2->l1, index) & QCOW2_OFFSET_MASK;
    if (!offset || qcow2->l2[index])
        return true;
    struct qcow2_table *table = qcow2_table_load(qcow2, offset, qcow2->image->cluster_size,
                                                 QCOW2_MAPPING, "an L2 table", error);
    struct qcow2_table *none = NULL;
    if (!table)
        return false;
    if (!atomic_compare_exchange_strong(&qcow2->l2[index], &none, table))
        free(table); /* another thread was first */
    return true;
}

struct qcow2_range qcow2_packed_range(const struct qcow2 *qcow2, uint64_t entry)
{
    unsigned offset_bits = 70 - qcow2->cluster_bits;
    uint64_t start = entry & ((UINT64_C(1) << offset_bits) - 1);
    uint64_t sectors = ((entry & (QCOW2_COMPRESSED - 1)) >> offset_bits) + 1;
    return (struct qcow2_range){.start = start, .end = align_down(start, 512) + sectors * 512};
}

static const char *check_start(const struct qcow2 *qcow2, uint64_t offset)
{
    return offset < qcow2->image->file->size
               ? NULL
               : "lies past the end of the file, which may be cut short";
}

/* Describes one cluster. Returns what is wrong with its entry, or NULL. */
static const char *classify(const struct qcow2 *qcow2, uint64_t entry, struct block_extent *extent)
{
    const struct block_image *image = qcow2->image;
    uint64_t offset = entry & QCOW2_OFFSET_MASK;
    *extent = (struct block_extent){.kind = BLOCK_ABSENT};
    if (entry & QCOW2_COMPRESSED) {
        *extent = (struct block_extent){.kind = BLOCK_PACKED, .location = entry};
        offset = qcow2_packed_range(qcow2, entry).end - 512;
    } else if (offset & (image->cluster_size - 1)) {
        return "is not aligned";
    } else if (entry & QCOW2_ZERO) {
        extent->kind = BLOCK_ZEROS;
    } else if (offset) {
        *extent = (struct block_extent){
            .kind = BLOCK_PLAIN, .location = offset, .shared = !(entry & QCOW2_EXCLUSIVE)};
    }
    return check_start(qcow2, offset);
}

/* The same for a table's unit with that index, which is a cluster or a subcluster. */
static const char *unit_classify(const struct qcow2 *qcow2, const struct qcow2_table *table,
                                 size_t index, struct block_extent *extent)
{
    if (!qcow2->has_subclusters)
        return classify(qcow2, qcow2_get(table, index), extent);
    uint64_t entry = qcow2_get(table, index / SUBCLUSTERS * 2);
    uint64_t bits = qcow2_get(table, index / SUBCLUSTERS * 2 + 1) >> index % SUBCLUSTERS;
    bool is_allocated = bits & 1, is_zero = bits >> SUBCLUSTERS & 1;
    if (entry & QCOW2_COMPRESSED)
        return classify(qcow2, entry, extent);
    *extent = (struct block_extent){.kind = is_zero ? BLOCK_ZEROS : BLOCK_ABSENT};
    if (!is_allocated)
        return NULL;
    const char *fault = classify(qcow2, entry, extent);
    extent->location += index % SUBCLUSTERS * (qcow2->image->cluster_size / SUBCLUSTERS);
    if (!fault && (is_zero || extent->kind != BLOCK_PLAIN))
        return "has a bitmap that contradicts it";
    return fault ?: check_start(qcow2, extent->location);
}

static bool continues(const struct block_extent *run, const struct block_extent *next)
{
    return next->kind == run->kind && run->kind != BLOCK_PACKED && next->shared == run->shared &&
           (run->kind != BLOCK_PLAIN || next->location == run->location + run->size);
}

bool qcow2_map(struct block_image *image, uint64_t offset, uint64_t size,
               struct block_extent *extent, struct error *error)
{
    struct qcow2 *qcow2 = image->details;
    size_t l1_index = offset >> __builtin_ctzll(qcow2_l2_span(qcow2));
    uint64_t in_span = offset & (qcow2_l2_span(qcow2) - 1);
    size = min_u64(size, qcow2_l2_span(qcow2) - in_span);
    *extent = (struct block_extent){.kind = BLOCK_ABSENT, .size = size};
    if (!(qcow2_get(qcow2->l1, l1_index) & QCOW2_OFFSET_MASK))
        return true;
    if (error && !qcow2_l2_load(qcow2, l1_index, error))
        return false;

    const struct qcow2_table *table = qcow2->l2[l1_index];
    unsigned unit_bits = qcow2->cluster_bits - (qcow2->has_subclusters ? SUBCLUSTER_BITS : 0);
    size_t index = in_span >> unit_bits;
    const char *fault = table ? unit_classify(qcow2, table, index, extent) : "is not loaded";
    if (fault) {
        *extent = (struct block_extent){.kind = BLOCK_UNKNOWN, .size = size};
        return !error || block_damaged(error, "the cluster for byte %" PRIu64 " %s", offset, fault);
    }
    uint64_t unit = extent->kind == BLOCK_PACKED ? image->cluster_size : UINT64_C(1) << unit_bits;
    uint64_t in_unit = offset & (unit - 1);
    extent->size = unit - in_unit;
    if (extent->kind == BLOCK_PLAIN)
        extent->location += in_unit;
    struct block_extent next;
    while (extent->size < size && !unit_classify(qcow2, table, ++index, &next) &&
           continues(extent, &next))
        extent->size += unit;
    extent->size = min_u64(extent->size, size);
    return true;
}

static size_t unpack_zstd(const void *packed, size_t packed_size, void *cluster, size_t size)
{
    /* The last sector may hold the start of another cluster. */
    size_t frame_size = ZSTD_findFrameCompressedSize(packed, packed_size);
    return ZSTD_isError(frame_size) ? 0 : ZSTD_decompress(cluster, size, packed, frame_size);
}

bool qcow2_unpack(struct block_image *image, uint64_t location, void *cluster, struct error *error)
{
    struct qcow2 *qcow2 = image->details;
    struct qcow2_range range = qcow2_packed_range(qcow2, location);
    size_t size = range.end - range.start;
    void *packed = malloc(size);
    if (!packed)
        return block_no_memory(error);
    bool ok = block_file_read(image->file, range.start, BLOCK_DATA(packed, size), error);
    if (ok && (qcow2->zstd ? unpack_zstd(packed, size, cluster, image->cluster_size)
                           : block_inflate(packed, size, cluster, image->cluster_size,
                                           RAW_DEFLATE)) != image->cluster_size)
        ok = block_damaged(error, "the compressed cluster at byte %" PRIu64 " does not unpack",
                           range.start);
    free(packed);
    return ok;
}
