/* Erasing what deleted files leave behind. A block is kept if its bitmap or any file claims it, so
 * that no data is lost when a bitmap is out of date after a crash. */
#include <stdlib.h>

#include "devices/block/fs/ext_format.h"

enum { FIRST_INODE_OLD = 11, SWAP_FILE_MIN = 10 * SWAP_HEADER_SIZE };

struct sweep {
    const struct ext *ext;
    uint8_t *claimed; /* a bit for each block */
    struct eraser eraser;
    uint64_t kept_blocks; /* how many at the start of the present file are worth keeping */
};

/* Refusing a second claim also bounds the work that a malformed disk can cause. */
static bool claim(struct sweep *sweep, uint64_t first, uint64_t count, struct error *error)
{
    if (!ext_blocks_check(sweep->ext, first, count, error))
        return false;
    for (uint64_t block = first; block < first + count; block++) {
        if (bit_is_set(sweep->claimed, block))
            return block_damaged(error, "block %llu is used twice", (unsigned long long)block);
        bit_set(sweep->claimed, block);
    }
    return true;
}

static bool blocks_erase(struct sweep *sweep, uint64_t first, uint64_t count, struct error *error)
{
    uint64_t size = sweep->ext->block_size;
    return eraser_add(&sweep->eraser, first * size, count * size, error);
}

static bool run_claim(void *context, struct ext_run run, struct error *error)
{
    struct sweep *sweep = context;
    if (!claim(sweep, run.block, run.count, error))
        return false;
    uint64_t kept = run.kind == RUN_MAP ? run.count : 0;
    if (run.kind == RUN_DATA && run.position < sweep->kept_blocks)
        kept = min_u64(run.count, sweep->kept_blocks - run.position);
    return kept == run.count || blocks_erase(sweep, run.block + kept, run.count - kept, error);
}

/* Checks a file's first page for a swap header, if that page is contiguous on the disk. */
static bool run_probe_swap(void *context, struct ext_run run, struct error *error)
{
    struct sweep *sweep = context;
    const struct ext *ext = sweep->ext;
    uint8_t page[SWAP_HEADER_SIZE];
    if (run.kind != RUN_DATA || run.count * ext->block_size != sizeof page)
        return true;
    if (!volume_read(ext->volume, run.block * ext->block_size, page, sizeof page, error))
        return false;
    if (!swap_is_header(page))
        return true;
    sweep->kept_blocks = run.count;
    return swap_reset_header(ext->volume, run.block * ext->block_size, error);
}

static bool file_claim(struct sweep *sweep, const struct ext_inode *inode, struct error *error)
{
    const struct ext *ext = sweep->ext;
    bool is_regular = ext_inode_type(inode) == EXT_REGULAR;
    /* The guest frees a file that was deleted while open when it next mounts the file system. */
    bool is_deleted = !load_le16(inode->bytes + INODE_LINKS);
    if (is_deleted && !ext_is_consistent(ext))
        return true; /* its blocks may be another file's by now */
    sweep->kept_blocks = is_regular && is_deleted ? 0 : UINT64_MAX;
    bool may_be_swap = is_regular && !is_deleted && ext_inode_size(inode) >= SWAP_FILE_MIN;
    if (may_be_swap && !ext_runs_visit(ext, inode, SWAP_HEADER_SIZE / ext->block_size,
                                       run_probe_swap, sweep, error))
        return false;
    uint32_t attributes = load_le32(inode->bytes + INODE_ATTRIBUTE_BLOCK);
    if (attributes && !ext_blocks_check(ext, attributes, 1, error))
        return false;
    if (attributes && !bit_is_set(sweep->claimed, attributes) &&
        !claim(sweep, attributes, 1, error))
        return false;
    return ext_runs_visit(ext, inode, UINT64_MAX, run_claim, sweep, error);
}

static bool is_reserved(const struct ext *ext, uint32_t number)
{
    uint32_t first = load_le32(ext->super + SUPER_REVISION)
                         ? load_le32(ext->super + SUPER_FIRST_INODE)
                         : FIRST_INODE_OLD;
    return number < first && number != ROOT_INODE;
}

/* Claims the blocks of a group's files, and erases its free inodes, which can hold small files. */
static bool inodes_sweep(struct sweep *sweep, const struct ext_group *group, struct error *error)
{
    const struct ext *ext = sweep->ext;
    uint8_t bitmap[EXT_BLOCK_MAX];
    if (!ext_bitmap_read(ext, group, BITMAP_INODES, bitmap, error))
        return false;
    uint64_t offset = load_le32(group->bytes + GROUP_INODE_TABLE) * ext->block_size;
    bool may_lag = !ext_is_consistent(ext) && !ext_group_is(ext, group, GROUP_INODES_UNINITIALISED);
    uint32_t unused = may_lag ? load_le16(group->bytes + GROUP_UNUSED_INODES) : ext->group_inodes;
    for (uint32_t i = 0; i < ext->group_inodes; i++, offset += ext->inode_size) {
        uint32_t number = group->number * ext->group_inodes + i + 1;
        bool is_used = bit_is_set(bitmap, i);
        if (is_reserved(ext, number))
            continue;
        if (is_used || i + unused < ext->group_inodes) {
            struct ext_inode inode = {.number = number};
            if (!volume_read(ext->volume, offset, inode.bytes, ext->inode_size, error))
                return false;
            is_used |= load_le16(inode.bytes + INODE_LINKS) > 0;
            if (is_used && !file_claim(sweep, &inode, error))
                return false;
        }
        if (!is_used && !eraser_add(&sweep->eraser, offset, ext->inode_size, error))
            return false;
    }
    return true;
}

static bool tables_claim(struct sweep *sweep, const struct ext_group *group, struct error *error)
{
    const struct ext *ext = sweep->ext;
    uint64_t table_size = align_up((uint64_t)ext->group_inodes * ext->inode_size, ext->block_size);
    if (!claim(sweep, load_le32(group->bytes + GROUP_BLOCK_BITMAP), 1, error))
        return false;
    if (!claim(sweep, load_le32(group->bytes + GROUP_INODE_BITMAP), 1, error))
        return false;
    return claim(sweep, load_le32(group->bytes + GROUP_INODE_TABLE), table_size / ext->block_size,
                 error);
}

static bool blocks_sweep(struct sweep *sweep, const struct ext_group *group, struct error *error)
{
    const struct ext *ext = sweep->ext;
    uint8_t bitmap[EXT_BLOCK_MAX];
    if (!ext_bitmap_read(ext, group, BITMAP_BLOCKS, bitmap, error))
        return false;
    uint64_t first = ext->first_block + (uint64_t)group->number * ext->group_blocks;
    uint64_t count = min_u64(ext->group_blocks, ext->block_count - first);
    bool has_bitmap = !ext_group_is(ext, group, GROUP_BLOCKS_UNINITIALISED);
    for (uint64_t i = has_bitmap ? 0 : ext_group_backup_blocks(ext, group->number); i < count;
         i++) {
        bool is_used = bit_is_set(bitmap, i) || bit_is_set(sweep->claimed, first + i);
        if (!is_used && !blocks_erase(sweep, first + i, 1, error))
            return false;
    }
    return true;
}

typedef bool group_step(struct sweep *sweep, const struct ext_group *group, struct error *error);

static bool groups_sweep(struct sweep *sweep, group_step *step, struct error *error)
{
    for (uint32_t number = 0; number < sweep->ext->group_count; number++) {
        struct ext_group group;
        if (!ext_group_read(sweep->ext, number, &group, error))
            return false;
        if (!step(sweep, &group, error))
            return false;
    }
    return eraser_finish(&sweep->eraser, error);
}

bool ext_erase_unused(struct ext *ext, struct error *error)
{
    static group_step *const steps[] = {tables_claim, inodes_sweep, blocks_sweep};
    struct sweep sweep = {ext, calloc(ext->block_count / 8 + 1, 1), {.volume = ext->volume}, 0};
    if (!sweep.claimed)
        return block_no_memory(error);
    bool ok = ext_journal_erase(ext, error);
    for (size_t i = 0; ok && i < sizeof steps / sizeof *steps; i++)
        ok = groups_sweep(&sweep, steps[i], error);
    free(sweep.claimed);
    return ok;
}
