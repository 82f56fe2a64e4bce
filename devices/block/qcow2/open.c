/* Reading and checking the header. */
#include <stdlib.h>

#include "devices/block/qcow2/qcow2.h"

enum {
    FEATURE_DIRTY = 1,
    FEATURE_CORRUPT = 2,
    FEATURE_DATA_FILE = 4,
    FEATURE_COMPRESSION = 8,
    FEATURE_SUBCLUSTERS = 16,
};

static bool read_features(struct qcow2 *qcow2, const uint8_t *header, struct error *error)
{
    uint64_t features = load_be64(header + QCOW2_AT_INCOMPATIBLE);
    if (features & FEATURE_CORRUPT)
        return block_damaged(error, "it is marked as corrupt");
    if (features & FEATURE_DATA_FILE)
        return block_unsupported(error, "an external data file");
    qcow2->has_subclusters = features & FEATURE_SUBCLUSTERS;
    qcow2->image->description.is_read_only = qcow2->has_subclusters;
    if (qcow2->has_subclusters && qcow2->image->writable)
        return block_unsupported(error, "extended L2 entries for writing");
    if (qcow2->has_subclusters && qcow2->cluster_bits < 14)
        return block_damaged(error, "its subclusters are smaller than a sector");
    if (features & ~(uint64_t)(FEATURE_DIRTY | FEATURE_COMPRESSION | FEATURE_SUBCLUSTERS))
        return block_unsupported(error, "an image with an unknown incompatible feature");
    if (features & FEATURE_DIRTY && qcow2->image->writable)
        return block_unsupported(error, "stale lazy refcounts for writing; import the image");
    qcow2->zstd = features & FEATURE_COMPRESSION;
    if (qcow2->zstd && header[QCOW2_AT_COMPRESSION] != 1)
        return block_unsupported(error, "a compression other than zlib and zstd");
    qcow2->refcount_order = load_be32(header + QCOW2_AT_REFCOUNT_ORDER);
    return qcow2->refcount_order <= 6 || block_damaged(error, "refcounts are wider than 64 bits");
}

static bool read_backing(struct block_image *image, const uint8_t *header, uint64_t extensions,
                         struct error *error)
{
    struct block_description *description = &image->description;
    uint64_t name = load_be64(header + QCOW2_AT_BACKING_OFFSET);
    uint32_t name_size = load_be32(header + QCOW2_AT_BACKING_SIZE);
    if (name == 0 || name_size == 0)
        return true;
    if (name_size > BLOCK_BACKING_NAME_MAX || name > image->cluster_size - name_size ||
        name_size > image->cluster_size || header[name] == 0)
        return block_damaged(error, "the backing file's name is not in the header");
    memcpy(description->backing_name, header + name, name_size);
    for (uint64_t at = extensions; at + 8 <= name && load_be32(header + at);) {
        uint32_t size = load_be32(header + at + 4);
        if (at + 8 + size > name)
            return block_damaged(error, "a header extension is too long");
        if (load_be32(header + at) == QCOW2_BACKING_FORMAT_EXTENSION)
            memcpy(description->backing_format, header + at + 8,
                   min_u64(size, sizeof description->backing_format - 1));
        at += 8 + align_up(size, 8);
    }
    return true;
}

static bool read_header(struct qcow2 *qcow2, struct error *error)
{
    struct block_image *image = qcow2->image;
    uint8_t start[QCOW2_V2_HEADER_SIZE];
    if (!block_image_holds(image, 0, sizeof start, "the header", error) ||
        !block_file_read(image->file, 0, BLOCK_DATA(start, sizeof start), error))
        return false;
    if (load_be32(start) != QCOW2_MAGIC)
        return block_damaged(error, "it lacks the qcow2 signature");
    qcow2->version = load_be32(start + QCOW2_AT_VERSION);
    if (qcow2->version != 2 && qcow2->version != 3)
        return block_unsupported(error, "a qcow version other than 2 and 3");
    if (load_be32(start + QCOW2_AT_ENCRYPTION))
        return block_unsupported(error, "an encrypted image");
    qcow2->cluster_bits = load_be32(start + QCOW2_AT_CLUSTER_BITS);
    if (qcow2->cluster_bits < 9 || qcow2->cluster_bits > 21)
        return block_damaged(error, "the cluster size is not between 512 bytes and 2 MiB");
    image->cluster_size = UINT64_C(1) << qcow2->cluster_bits;
    image->description.size = load_be64(start + QCOW2_AT_SIZE);

    qcow2->header =
        qcow2_table_load(qcow2, 0, image->cluster_size, QCOW2_DIRECTORY, "the header", error);
    if (!qcow2->header)
        return false;
    const uint8_t *header = (const uint8_t *)qcow2->header->entries;
    qcow2->refcount_order = 4;
    if (qcow2->version == 2)
        return read_backing(image, header, QCOW2_V2_HEADER_SIZE, error);
    uint32_t header_size = load_be32(header + QCOW2_AT_HEADER_SIZE);
    if (header_size < QCOW2_V3_HEADER_SIZE || header_size > image->cluster_size)
        return block_damaged(error, "the header's length is wrong");
    return read_features(qcow2, header, error) && read_backing(image, header, header_size, error);
}

static struct qcow2_table *load_root(struct qcow2 *qcow2, uint64_t offset, uint64_t size,
                                     enum qcow2_stage stage, const char *what, struct error *error)
{
    if (size > QCOW2_TABLE_SIZE_MAX || (size && !offset)) {
        block_damaged(error, "%s is %s", what, offset ? "larger than 32 MiB" : "missing");
        return NULL;
    }
    return qcow2_table_load(qcow2, offset, size, stage, what, error);
}

static bool read_l1(struct qcow2 *qcow2, struct error *error)
{
    struct block_image *image = qcow2->image;
    const uint8_t *header = (const uint8_t *)qcow2->header->entries;
    uint64_t count = load_be32(header + QCOW2_AT_L1_COUNT);
    qcow2->l1 = load_root(qcow2, load_be64(header + QCOW2_AT_L1_OFFSET), count * 8, QCOW2_MAPPING,
                          "the L1 table", error);
    if (!qcow2->l1)
        return false;
    if (image->description.size > count * qcow2_l2_span(qcow2))
        return block_damaged(error, "the L1 table is too small for the disk");
    uint64_t tables = 0;
    for (size_t i = 0; i < count; i++)
        tables += (qcow2_get(qcow2->l1, i) & QCOW2_OFFSET_MASK) != 0;
    /* Otherwise a small file could name one table millions of times, and fill our memory. */
    if (!block_image_holds(image, 0, tables << qcow2->cluster_bits, "an L2 table", error))
        return false;
    qcow2->l2 = calloc(count + 1, sizeof *qcow2->l2);
    return qcow2->l2 || block_no_memory(error);
}

static bool prepare_to_write(struct qcow2 *qcow2, struct error *error)
{
    const uint8_t *header = (const uint8_t *)qcow2->header->entries;
    uint64_t size = (uint64_t)load_be32(header + QCOW2_AT_DIRECTORY_CLUSTERS)
                    << qcow2->cluster_bits;
    qcow2->directory = load_root(qcow2, load_be64(header + QCOW2_AT_DIRECTORY_OFFSET), size,
                                 QCOW2_DIRECTORY, "the refcount table", error);
    if (!qcow2->directory)
        return false;
    qcow2->refcounts = calloc(size / 8 + 1, sizeof *qcow2->refcounts);
    if (!qcow2->refcounts)
        return block_no_memory(error);
    qcow2->end = align_up(qcow2->image->file->size, qcow2->image->cluster_size);
    if (qcow2->version == 2 || !load_be64(header + QCOW2_AT_AUTOCLEAR))
        return true;
    /* Tells other tools that their bitmaps have missed our writes. */
    qcow2_set_header(qcow2, QCOW2_AT_AUTOCLEAR, 8, 0);
    return qcow2_commit(qcow2, error);
}

static bool qcow2_open(struct block_image *image, struct error *error)
{
    struct qcow2 *qcow2 = calloc(1, sizeof *qcow2);
    if (!qcow2)
        return block_no_memory(error);
    image->details = qcow2;
    qcow2->image = image;
    uv_mutex_init(&qcow2->lock);
    uv_cond_init(&qcow2->filled);
    return read_header(qcow2, error) && read_l1(qcow2, error) &&
           (!image->writable || prepare_to_write(qcow2, error));
}

static void qcow2_close(struct block_image *image)
{
    struct qcow2 *qcow2 = image->details;
    if (!qcow2)
        return;
    for (size_t i = 0; qcow2->l2 && i < qcow2->l1->size / 8; i++)
        free(qcow2->l2[i]);
    for (size_t i = 0; qcow2->refcounts && i < qcow2->directory->size / 8; i++)
        free(qcow2->refcounts[i]);
    for (struct qcow2_range *range; (range = qcow2->released); free(range))
        qcow2->released = range->next;
    free(qcow2->l2);
    free(qcow2->refcounts);
    free(qcow2->l1);
    free(qcow2->directory);
    free(qcow2->header);
    uv_cond_destroy(&qcow2->filled);
    uv_mutex_destroy(&qcow2->lock);
    free(qcow2);
}

const struct block_driver block_qcow2 = {.open = qcow2_open,
                                         .close = qcow2_close,
                                         .map = qcow2_map,
                                         .unpack = qcow2_unpack,
                                         .write = qcow2_write,
                                         .clear = qcow2_clear,
                                         .flush = qcow2_flush,
                                         .grow = qcow2_grow};
