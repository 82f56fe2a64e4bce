/* qcow2. Tables stay in memory once read, so finding a cluster takes no lock. New clusters go at
 * the end of the file and discarded ones become holes in place: a cluster never changes its
 * purpose, so no request in flight can land in one that has. */
#pragma once

#include "devices/block/image.h"
#include "devices/bytes.h"

#define QCOW2_OFFSET_MASK UINT64_C(0x00fffffffffffe00)
#define QCOW2_EXCLUSIVE (UINT64_C(1) << 63) /* no internal snapshot shares it */
#define QCOW2_COMPRESSED (UINT64_C(1) << 62)
#define QCOW2_ZERO UINT64_C(1)
#define QCOW2_MAGIC 0x514649fb
#define QCOW2_BACKING_FORMAT_EXTENSION 0xe2792aca

enum {
    QCOW2_AT_VERSION = 4,
    QCOW2_AT_BACKING_OFFSET = 8,
    QCOW2_AT_BACKING_SIZE = 16,
    QCOW2_AT_CLUSTER_BITS = 20,
    QCOW2_AT_SIZE = 24,
    QCOW2_AT_ENCRYPTION = 32,
    QCOW2_AT_L1_COUNT = 36,
    QCOW2_AT_L1_OFFSET = 40,
    QCOW2_AT_DIRECTORY_OFFSET = 48,
    QCOW2_AT_DIRECTORY_CLUSTERS = 56,
    QCOW2_AT_SNAPSHOT_COUNT = 60,
    QCOW2_V2_HEADER_SIZE = 72,
    QCOW2_AT_INCOMPATIBLE = 72,
    QCOW2_AT_AUTOCLEAR = 88,
    QCOW2_AT_REFCOUNT_ORDER = 96,
    QCOW2_AT_HEADER_SIZE = 100,
    QCOW2_V3_HEADER_SIZE = 104,
    QCOW2_AT_COMPRESSION = 104,
    QCOW2_TABLE_SIZE_MAX = 32 << 20, /* of L1 and the refcount directory */
};

/* A flush writes these in turn, with a sync after each, so that nothing on the drive ever points
 * to what is not there, or to what is not counted. */
enum qcow2_stage {
    QCOW2_CONTENTS,  /* guest data, refcounts, and tables that nothing points to yet */
    QCOW2_DIRECTORY, /* the header and the refcount directory */
    QCOW2_MAPPING,   /* L1 and L2 */
    QCOW2_STAGES,
};

struct qcow2_table {
    uint64_t offset;
    size_t size;
    enum qcow2_stage stage;
    bool fresh; /* nothing on the drive points to it */
    size_t dirty_start, dirty_end;
    struct qcow2_table *next_dirty;
    uint64_t entries[]; /* as in the file */
};

struct qcow2_range {
    uint64_t start, end;
    struct qcow2_range *next;
};

struct qcow2 {
    struct block_image *image;
    unsigned version, cluster_bits, refcount_order;
    bool zstd;
    bool has_subclusters; /* a bitmap follows each L2 entry; such an image is only read */
    struct qcow2_table *header, *l1;
    struct qcow2_table *_Atomic *l2; /* one for each entry of L1 */

    uv_mutex_t lock; /* for changing any table, and for all below */
    uv_cond_t filled;
    struct qcow2_range *filling; /* guest clusters on their way to new places */
    struct qcow2_table *directory, **refcounts;
    struct qcow2_table *dirty;
    struct qcow2_range *released; /* host bytes to uncount once nothing points to them */
    uint64_t end;
};

static inline uint64_t qcow2_get(const struct qcow2_table *table, size_t index)
{
    return __builtin_bswap64(__atomic_load_n(&table->entries[index], __ATOMIC_ACQUIRE));
}

/* Bytes of the disk under one L2 table. */
static inline uint64_t qcow2_l2_span(const struct qcow2 *qcow2)
{
    return UINT64_C(1) << (2 * qcow2->cluster_bits - 3 - qcow2->has_subclusters);
}

struct qcow2_table *qcow2_table_create(size_t size, enum qcow2_stage stage, struct error *error);
struct qcow2_table *qcow2_table_load(struct qcow2 *qcow2, uint64_t offset, size_t size,
                                     enum qcow2_stage stage, const char *what, struct error *error);
bool qcow2_l2_load(struct qcow2 *qcow2, size_t index, struct error *error);
struct qcow2_range qcow2_packed_range(const struct qcow2 *qcow2, uint64_t entry);

/* These need the lock. */
void qcow2_touch(struct qcow2 *qcow2, struct qcow2_table *table, size_t offset, size_t size);
void qcow2_set(struct qcow2 *qcow2, struct qcow2_table *table, size_t index, uint64_t value);
void qcow2_set_header(struct qcow2 *qcow2, size_t offset, size_t size, uint64_t value);
bool qcow2_commit(struct qcow2 *qcow2, struct error *error);

/* Gives a table new clusters. Its owner then points to `offset`. */
bool qcow2_place(struct qcow2 *qcow2, struct qcow2_table *table, struct error *error);

/* A larger copy of `old`, which is freed. It still needs a place. */
struct qcow2_table *qcow2_table_enlarge(struct qcow2 *qcow2, struct qcow2_table *old, size_t size,
                                        struct error *error);

/* Reserved clusters read as zeros. Until they are counted, dropping them leaks nothing. */
bool qcow2_reserve(struct qcow2 *qcow2, uint64_t size, uint64_t *offset, struct error *error);
bool qcow2_count(struct qcow2 *qcow2, uint64_t offset, uint64_t size, struct error *error);
void qcow2_release(struct qcow2 *qcow2, uint64_t start, uint64_t end);
bool qcow2_uncount_released(struct qcow2 *qcow2, struct error *error);

/* The driver's functions. */
bool qcow2_map(struct block_image *image, uint64_t offset, uint64_t size,
               struct block_extent *extent, struct error *error);
bool qcow2_unpack(struct block_image *image, uint64_t location, void *cluster, struct error *error);
bool qcow2_write(struct block_image *image, uint64_t offset, struct block_data data,
                 struct error *error);
bool qcow2_clear(struct block_image *image, uint64_t offset, uint64_t size, bool must_be_zero,
                 struct error *error);
bool qcow2_flush(struct block_image *image, struct error *error);
bool qcow2_grow(struct block_image *image, uint64_t size, struct error *error);
