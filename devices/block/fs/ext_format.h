/* The layout of ext4 (see Linux's Documentation/filesystems/ext4), and shared helpers. */
#pragma once

#include "devices/block/fs/crc.h"
#include "devices/block/fs/ext.h"
#include "devices/bytes.h"

enum {
    SUPER_OFFSET = 1024,
    SUPER_BLOCKS = 0x04,
    SUPER_FREE_BLOCKS = 0x0c,
    SUPER_FREE_INODES = 0x10,
    SUPER_FIRST_BLOCK = 0x14,
    SUPER_LOG_BLOCK_SIZE = 0x18,
    SUPER_GROUP_BLOCKS = 0x20,
    SUPER_GROUP_INODES = 0x28,
    SUPER_WRITE_TIME = 0x30,
    SUPER_STATE = 0x3a,
    SUPER_REVISION = 0x4c,
    SUPER_FIRST_INODE = 0x54,
    SUPER_INODE_SIZE = 0x58,
    SUPER_COMPAT = 0x5c,
    SUPER_INCOMPAT = 0x60,
    SUPER_RO_COMPAT = 0x64,
    SUPER_UUID = 0x68,
    SUPER_RESERVED_DESCRIPTORS = 0xce,
    SUPER_JOURNAL_INODE = 0xe0,
    SUPER_DESCRIPTOR_SIZE = 0xfe,
    SUPER_FIRST_META_GROUP = 0x104,
    SUPER_BLOCKS_HIGH = 0x150,
    SUPER_BACKUP_GROUPS = 0x24c,
    SUPER_CHECKSUM_SEED = 0x270,
    SUPER_CHECKSUM = 0x3fc,
};

enum { STATE_CLEAN = 1, STATE_ERRORS = 2, UUID_SIZE = 16 };
enum { COMPAT_JOURNAL = 0x4, COMPAT_SPARSE_SUPER2 = 0x200 };
enum { INCOMPAT_FILE_TYPE = 0x2, INCOMPAT_RECOVER = 0x4, INCOMPAT_META_GROUPS = 0x10 };
enum { INCOMPAT_64BIT = 0x80, INCOMPAT_CHECKSUM_SEED = 0x2000 };
enum { RO_COMPAT_SPARSE_SUPER = 0x1, RO_COMPAT_GROUP_CHECKSUM = 0x10, RO_COMPAT_CHECKSUM = 0x400 };

enum {
    GROUP_BLOCK_BITMAP = 0x00,
    GROUP_INODE_BITMAP = 0x04,
    GROUP_INODE_TABLE = 0x08,
    GROUP_FREE_BLOCKS = 0x0c,
    GROUP_FREE_INODES = 0x0e,
    GROUP_FLAGS = 0x12,
    GROUP_BLOCK_BITMAP_CHECKSUM = 0x18,
    GROUP_INODE_BITMAP_CHECKSUM = 0x1a,
    GROUP_UNUSED_INODES = 0x1c,
    GROUP_CHECKSUM = 0x1e,
    GROUP_HIGH_HALF = 0x20, /* how far the upper half of a bitmap's checksum lies from the lower */
    GROUP_SIZE_MAX = 64,
};

enum { GROUP_INODES_UNINITIALISED = 1, GROUP_BLOCKS_UNINITIALISED = 2 };

enum {
    INODE_MODE = 0x00,
    INODE_SIZE = 0x04,
    INODE_TIMES = 0x08, /* of access, change and modification */
    INODE_LINKS = 0x1a,
    INODE_SECTORS = 0x1c,
    INODE_FLAGS = 0x20,
    INODE_MAP = 0x28,
    INODE_GENERATION = 0x64,
    INODE_ATTRIBUTE_BLOCK = 0x68,
    INODE_SIZE_HIGH = 0x6c,
    INODE_CHECKSUM = 0x7c,
    INODE_EXTRA_SIZE = 0x80,
    INODE_CHECKSUM_HIGH = 0x82,
    INODE_BASE_SIZE = 0x80,
    INODE_MAP_SIZE = 60,
};

enum { FLAG_ENCRYPTED = 0x800, FLAG_INDEXED = 0x1000, FLAG_EXTENTS = 0x80000 };
enum { FLAG_INLINE = 0x10000000, ROOT_INODE = 2 };
enum { ENTRY_SIZE = 4, ENTRY_NAME_LENGTH = 6, ENTRY_TYPE = 7, ENTRY_NAME = 8 };

/* ext_super.c */

uint32_t ext_crc32c_number(uint32_t value, uint32_t number);
bool ext_has_checksums(const struct ext *ext);

/* False after a crash without a journal: its bitmaps may then lack what its files use. */
bool ext_is_consistent(const struct ext *ext);

bool ext_super_write(struct ext *ext, struct error *error);
bool ext_block_read(const struct ext *ext, uint64_t block, void *data, struct error *error);
bool ext_block_write(const struct ext *ext, uint64_t block, const void *data, struct error *error);
bool ext_blocks_check(const struct ext *ext, uint64_t first, uint64_t count, struct error *error);

struct ext_group {
    uint32_t number;
    uint8_t bytes[GROUP_SIZE_MAX];
};

bool ext_group_read(const struct ext *ext, uint32_t number, struct ext_group *group,
                    struct error *error);
bool ext_group_write(const struct ext *ext, struct ext_group *group, struct error *error);
bool ext_group_is(const struct ext *ext, const struct ext_group *group, unsigned flag);

/* How many blocks at a group's start may hold copies of the superblock and the descriptors. */
uint64_t ext_group_backup_blocks(const struct ext *ext, uint32_t number);

enum ext_bitmap { BITMAP_BLOCKS, BITMAP_INODES };

/* An uninitialised bitmap reads as zeros. Writing one changes its checksum in `group`. */
bool ext_bitmap_read(const struct ext *ext, const struct ext_group *group, enum ext_bitmap which,
                     uint8_t bitmap[static EXT_BLOCK_MAX], struct error *error);
bool ext_bitmap_write(const struct ext *ext, struct ext_group *group, enum ext_bitmap which,
                      const uint8_t bitmap[static EXT_BLOCK_MAX], struct error *error);

/* ext_inode.c */

bool ext_inode_read(const struct ext *ext, uint32_t number, struct ext_inode *inode,
                    struct error *error);
bool ext_inode_write(const struct ext *ext, struct ext_inode *inode, struct error *error);
uint32_t ext_inode_seed(const struct ext *ext, const struct ext_inode *inode);
bool ext_inode_has(const struct ext_inode *inode, uint32_t flag);

/* Inline data continues in an extended attribute. Gives its offset in the inode, and its size. */
size_t ext_inline_rest(const struct ext *ext, const struct ext_inode *inode, size_t *offset);

struct ext_run {
    enum { RUN_DATA, RUN_UNWRITTEN, RUN_MAP } kind; /* a map is a block of the file's own index */
    uint64_t position;                              /* in the file */
    uint64_t block, count;
};

/* Visits a file's blocks in order, up to the position `limit`. Each run lies in the file system. */
typedef bool ext_run_visitor(void *context, struct ext_run run, struct error *error);
bool ext_runs_visit(const struct ext *ext, const struct ext_inode *inode, uint64_t limit,
                    ext_run_visitor *visit, void *context, struct error *error);

/* ext_folder.c */

/* Both take the path of a file, and leave its inode alone. */
bool ext_entry_remove(const struct ext *ext, const char *path, struct error *error);

/* With an `inode` of NULL, only finds out whether there is room. */
bool ext_entry_add(const struct ext *ext, const char *path, const struct ext_inode *inode,
                   bool *has_room, struct error *error);

/* ext_journal.c */

bool ext_journal_erase(const struct ext *ext, struct error *error);
