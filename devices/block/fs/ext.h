/* A guest's ext2, ext3 or ext4 file system. Nothing here needs closing. Calls fail with
 * ERR_DAMAGED_IMAGE where the file system contradicts itself. */
#pragma once

#include "devices/block/fs/volume.h"

enum { EXT_SUPER_SIZE = 1024, EXT_BLOCK_MAX = 4096, EXT_INODE_MAX = 1024, EXT_NAME_MAX = 255 };
enum { EXT_TYPE_MASK = 0xf000, EXT_FOLDER = 0x4000, EXT_REGULAR = 0x8000, EXT_SYMLINK = 0xa000 };

struct ext {
    const struct volume *volume;
    uint8_t super[EXT_SUPER_SIZE];
    uint64_t block_size, block_count, first_block;
    uint32_t group_count, group_blocks, group_inodes;
    uint32_t inode_size, descriptor_size;
    uint32_t compat, incompat, ro_compat;
    uint32_t checksum_seed;
};

struct ext_inode {
    uint32_t number; /* 0 for a file that does not exist */
    uint8_t bytes[EXT_INODE_MAX];
};

/* Fails with ERR_UNSUPPORTED_IMAGE for a feature that is not understood. */
bool ext_open(struct ext *ext, const struct volume *volume, struct error *error);

/* `path` starts at the root, without a slash. Symbolic links are not followed. */
bool ext_find(const struct ext *ext, const char *path, struct ext_inode *inode,
              struct error *error);
unsigned ext_inode_type(const struct ext_inode *inode); /* 0 if the file does not exist */
uint64_t ext_inode_size(const struct ext_inode *inode);

/* Visits each name in a folder. A path that is no folder has none. */
typedef bool ext_name_visitor(void *context, const char *name, struct error *error);
bool ext_list(const struct ext *ext, const char *path, ext_name_visitor *visit, void *context,
              struct error *error);

/* A regular file's ext_inode_size() bytes, for free(), or NULL. */
void *ext_load(const struct ext *ext, const struct ext_inode *inode, uint64_t limit,
               struct error *error);

/* Replays the journal, as mounting would. It must come before any of the calls below. */
bool ext_recover(struct ext *ext, struct error *error);

/* These two do nothing unless the path names a regular file. */
bool ext_remove(struct ext *ext, const char *path, struct error *error);
bool ext_truncate(struct ext *ext, const char *path, struct error *error);

/* Adds a small regular file or a short symbolic link that belongs to root, unless the name is
 * taken. Fails with ERR_UNSUPPORTED_IMAGE, having changed nothing, if the folder would have to
 * be made or grown. */
bool ext_create(struct ext *ext, const char *path, unsigned mode, const char *contents,
                struct error *error);

/* Zeroes all that can hold a deleted file's data: free blocks and inodes, the journal, blocks that
 * were allocated but never written, files that were deleted while open, and swap files. */
bool ext_erase_unused(struct ext *ext, struct error *error);
