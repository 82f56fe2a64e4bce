/* The journal (jbd2), whose numbers are big-endian. A guest that was killed has its latest changes,
 * such as the removal of a file, only there. */
#include <stdlib.h>

#include "devices/block/fs/ext_format.h"

#define JOURNAL_MAGIC 0xc03b3998

enum { AT_KIND = 4, AT_SEQUENCE = 8, HEADER_SIZE = 12, AT_COMMIT_CHECKSUM = 16, AT_REVOKED = 16 };
enum { KIND_DESCRIPTOR = 1, KIND_COMMIT = 2, KIND_REVOKE = 5 };
enum { AT_LENGTH = 0x10, AT_FIRST = 0x14, AT_FIRST_SEQUENCE = 0x18, AT_START = 0x1c };
enum { AT_FEATURES = 0x28, AT_UUID = 0x30, AT_CHECKSUM = 0xfc, JOURNAL_SUPER_SIZE = 1024 };
enum { FEATURE_64BIT = 2, FEATURE_CHECKSUM_2 = 8, FEATURE_CHECKSUM_3 = 16, FEATURES_KNOWN = 31 };
enum { TAG_AT_CHECKSUM_2 = 4, TAG_AT_FLAGS = 6, TAG_AT_CHECKSUM_3 = 12 };
enum { TAG_ESCAPED = 1, TAG_SAME_UUID = 2, TAG_LAST = 8 };
enum { LENGTH_MAX = 1 << 24, RECORDS_MAX = 1 << 23 };

/* A copy of a block in the log, or the revocation of its copies up to that transaction. */
struct record {
    uint32_t target, transaction, position, checksum;
    bool is_revocation, is_escaped;
};

struct journal {
    const struct ext *ext;
    uint32_t *blocks; /* where each block of the journal lies */
    uint32_t length, first, features, seed;
    uint32_t position, steps, first_sequence, transaction;
    struct record *records;
    size_t count, committed, capacity;
};

static bool malformed(struct error *error)
{
    return block_damaged(error, "its journal is malformed");
}

static bool has_checksums(const struct journal *journal)
{
    return journal->features & (FEATURE_CHECKSUM_2 | FEATURE_CHECKSUM_3);
}

/* A block's checksum is computed with its own field zeroed. This leaves the field zeroed. */
static bool checksum_holds(const struct journal *journal, uint8_t *block, size_t at)
{
    if (!has_checksums(journal))
        return true;
    uint32_t expected = load_be32(block + at);
    store_be32(block + at, 0);
    return fs_crc32c(journal->seed, block, journal->ext->block_size) == expected;
}

static uint32_t position_take(struct journal *journal)
{
    uint32_t position = journal->position;
    journal->position = position + 1 == journal->length ? journal->first : position + 1;
    journal->steps++;
    return position;
}

static bool record_add(struct journal *journal, struct record record, struct error *error)
{
    if (journal->count == RECORDS_MAX)
        return malformed(error);
    if (journal->count == journal->capacity) {
        journal->capacity = journal->capacity ? 2 * journal->capacity : 1024;
        struct record *grown = realloc(journal->records, journal->capacity * sizeof record);
        if (!grown)
            return block_no_memory(error);
        journal->records = grown;
    }
    record.transaction = journal->transaction;
    journal->records[journal->count++] = record;
    return true;
}

static bool descriptor_read(struct journal *journal, const uint8_t *block, size_t size,
                            struct error *error)
{
    bool is_version_3 = journal->features & FEATURE_CHECKSUM_3;
    size_t tag_size = is_version_3 ? 16
                                   : (journal->features & FEATURE_64BIT ? 12U : 8U) +
                                         (journal->features & FEATURE_CHECKSUM_2 ? 2U : 0U);
    for (size_t at = HEADER_SIZE; at + tag_size <= size;) {
        const uint8_t *tag = block + at;
        unsigned flags = load_be16(tag + TAG_AT_FLAGS);
        struct record record = {.target = load_be32(tag),
                                .position = position_take(journal),
                                .checksum = is_version_3 ? load_be32(tag + TAG_AT_CHECKSUM_3)
                                                         : load_be16(tag + TAG_AT_CHECKSUM_2),
                                .is_escaped = flags & TAG_ESCAPED};
        if (!record_add(journal, record, error))
            return false;
        if (flags & TAG_LAST)
            break;
        at += tag_size + (flags & TAG_SAME_UUID ? 0 : UUID_SIZE);
    }
    return true;
}

static bool revocations_read(struct journal *journal, const uint8_t *block, size_t size,
                             struct error *error)
{
    size_t width = journal->features & FEATURE_64BIT ? 8 : 4;
    size_t used = min_u64(load_be32(block + HEADER_SIZE), size);
    for (size_t at = AT_REVOKED; at + width <= used; at += width) {
        struct record record = {.target = load_be32(block + at + width - 4), .is_revocation = true};
        if (!record_add(journal, record, error))
            return false;
    }
    return true;
}

/* Collects the records of whole transactions. The log ends at the first block that does not fit. */
static bool log_read(struct journal *journal, struct error *error)
{
    uint8_t block[EXT_BLOCK_MAX];
    size_t size = journal->ext->block_size - (has_checksums(journal) ? 4 : 0);
    while (journal->steps < journal->length) {
        if (!ext_block_read(journal->ext, journal->blocks[position_take(journal)], block, error))
            return false;
        uint32_t kind = load_be32(block + AT_KIND);
        if (load_be32(block) != JOURNAL_MAGIC ||
            load_be32(block + AT_SEQUENCE) != journal->first_sequence + journal->transaction ||
            !checksum_holds(journal, block, kind == KIND_COMMIT ? AT_COMMIT_CHECKSUM : size))
            return true;
        bool ok = true;
        if (kind == KIND_DESCRIPTOR) {
            ok = descriptor_read(journal, block, size, error);
        } else if (kind == KIND_REVOKE) {
            ok = revocations_read(journal, block, size, error);
        } else if (kind == KIND_COMMIT) {
            journal->committed = journal->count;
            journal->transaction++;
        } else {
            return true;
        }
        if (!ok)
            return false;
    }
    return malformed(error);
}

/* Orders the records so that the last one for a block decides what becomes of it. */
static int records_compare(const void *one, const void *other)
{
    const struct record *a = one, *b = other;
    if (a->target != b->target)
        return a->target < b->target ? -1 : 1;
    if (a->transaction != b->transaction)
        return a->transaction < b->transaction ? -1 : 1;
    return a->is_revocation - b->is_revocation;
}

static bool record_apply(const struct journal *journal, const struct record *record,
                         struct error *error)
{
    const struct ext *ext = journal->ext;
    uint8_t block[EXT_BLOCK_MAX];
    if (!ext_block_read(ext, journal->blocks[record->position], block, error))
        return false;
    if (has_checksums(journal)) {
        uint32_t sequence = __builtin_bswap32(journal->first_sequence + record->transaction);
        uint32_t checksum =
            fs_crc32c(ext_crc32c_number(journal->seed, sequence), block, ext->block_size);
        uint32_t mask = journal->features & FEATURE_CHECKSUM_3 ? UINT32_MAX : UINT16_MAX;
        if ((checksum & mask) != record->checksum)
            return block_damaged(error, "a block in its journal fails its checksum");
    }
    if (record->is_escaped)
        store_be32(block, JOURNAL_MAGIC);
    /* The volume is the bound here, as the transaction may be one that grows the file system. */
    return volume_write(ext->volume, record->target * ext->block_size, block, ext->block_size,
                        error);
}

static bool records_apply(struct journal *journal, struct error *error)
{
    struct record *records = journal->records;
    size_t count = journal->committed;
    if (count)
        qsort(records, count, sizeof *records, records_compare);
    for (size_t i = 0; i < count; i++) {
        bool is_last = i + 1 == count || records[i + 1].target != records[i].target;
        if (is_last && !records[i].is_revocation && !record_apply(journal, &records[i], error))
            return false;
    }
    return true;
}

static bool run_note(void *context, struct ext_run run, struct error *error)
{
    (void)error;
    struct journal *journal = context;
    for (uint64_t i = 0; run.kind != RUN_MAP && i < run.count; i++)
        journal->blocks[run.position + i] = (uint32_t)(run.block + i);
    return true;
}

/* Free `blocks` after a failure too. */
static bool journal_map(struct journal *journal, struct error *error)
{
    const struct ext *ext = journal->ext;
    struct ext_inode inode;
    if (!ext_inode_read(ext, load_le32(ext->super + SUPER_JOURNAL_INODE), &inode, error))
        return false;
    uint64_t length = ext_inode_size(&inode) / ext->block_size;
    if (!length || length > LENGTH_MAX) {
        malformed(error);
        return false;
    }
    journal->blocks = calloc(length, sizeof *journal->blocks);
    if (!journal->blocks) {
        block_no_memory(error);
        return false;
    }
    journal->length = (uint32_t)length;
    return ext_runs_visit(ext, &inode, length, run_note, journal, error);
}

static bool journal_replay(struct journal *journal, struct error *error)
{
    uint8_t super[EXT_BLOCK_MAX];
    if (!ext_block_read(journal->ext, journal->blocks[0], super, error))
        return false;
    if (load_be32(super) != JOURNAL_MAGIC || load_be32(super + AT_LENGTH) > journal->length)
        return malformed(error);
    journal->position = load_be32(super + AT_START);
    if (!journal->position)
        return true;
    journal->length = load_be32(super + AT_LENGTH);
    journal->first = load_be32(super + AT_FIRST);
    journal->first_sequence = load_be32(super + AT_FIRST_SEQUENCE);
    journal->features = load_be32(super + AT_FEATURES);
    journal->seed = fs_crc32c(~0U, super + AT_UUID, UUID_SIZE);
    if (journal->features & ~(uint32_t)FEATURES_KNOWN)
        return volume_not_unmounted(error); /* such as fast commits */
    if (journal->first >= journal->length || journal->position >= journal->length)
        return malformed(error);
    if (!log_read(journal, error))
        return false;
    if (!records_apply(journal, error))
        return false;
    store_be32(super + AT_START, 0);
    store_be32(super + AT_FIRST_SEQUENCE, journal->first_sequence + journal->transaction + 1);
    if (has_checksums(journal)) {
        store_be32(super + AT_CHECKSUM, 0);
        store_be32(super + AT_CHECKSUM, fs_crc32c(~0U, super, JOURNAL_SUPER_SIZE));
    }
    return ext_block_write(journal->ext, journal->blocks[0], super, error);
}

static bool replay(struct ext *ext, struct error *error)
{
    struct journal journal = {.ext = ext};
    bool ok = journal_map(&journal, error) && journal_replay(&journal, error);
    free(journal.blocks);
    free(journal.records);
    /* The journal may have held a newer superblock. */
    if (!ok || !ext_open(ext, ext->volume, error))
        return false;
    if (!(ext->incompat & INCOMPAT_RECOVER))
        return true;
    ext->incompat &= ~(uint32_t)INCOMPAT_RECOVER;
    return ext_super_write(ext, error);
}

bool ext_recover(struct ext *ext, struct error *error)
{
    if (ext->compat & COMPAT_JOURNAL && !replay(ext, error))
        return false;
    return !(load_le16(ext->super + SUPER_STATE) & STATE_ERRORS) ||
           block_damaged(error, "the guest has found errors in its file system");
}

bool ext_journal_erase(const struct ext *ext, struct error *error)
{
    if (!(ext->compat & COMPAT_JOURNAL))
        return true;
    struct journal journal = {.ext = ext};
    struct eraser eraser = {.volume = ext->volume};
    bool ok = journal_map(&journal, error);
    for (uint32_t i = 1; ok && i < journal.length; i++)
        ok = ext_blocks_check(ext, journal.blocks[i], 1, error) &&
             eraser_add(&eraser, journal.blocks[i] * ext->block_size, ext->block_size, error);
    free(journal.blocks);
    return ok && eraser_finish(&eraser, error);
}
