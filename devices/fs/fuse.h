/* The part of Linux's FUSE protocol that the server speaks: version 7.31, and later features that
 * depend on no version. Numbers are Linux's whatever the host is. */
#pragma once

#include <stdint.h>

enum { FUSE_MAJOR = 7, FUSE_MINOR = 31, FUSE_ROOT = 1, FUSE_NAME_MAX = 255, FUSE_PATH_MAX = 4096 };

enum fuse_operation {
    FUSE_LOOKUP = 1,
    FUSE_FORGET = 2,
    FUSE_GETATTR = 3,
    FUSE_SETATTR = 4,
    FUSE_READLINK = 5,
    FUSE_SYMLINK = 6,
    FUSE_MKNOD = 8,
    FUSE_MKDIR = 9,
    FUSE_UNLINK = 10,
    FUSE_RMDIR = 11,
    FUSE_RENAME = 12,
    FUSE_LINK = 13,
    FUSE_OPEN = 14,
    FUSE_READ = 15,
    FUSE_WRITE = 16,
    FUSE_STATFS = 17,
    FUSE_RELEASE = 18,
    FUSE_FSYNC = 20,
    FUSE_SETXATTR = 21,
    FUSE_GETXATTR = 22,
    FUSE_LISTXATTR = 23,
    FUSE_REMOVEXATTR = 24,
    FUSE_FLUSH = 25,
    FUSE_INIT = 26,
    FUSE_OPENDIR = 27,
    FUSE_RELEASEDIR = 29,
    FUSE_FSYNCDIR = 30,
    FUSE_GETLK = 31,
    FUSE_SETLK = 32,
    FUSE_SETLKW = 33,
    FUSE_CREATE = 35,
    FUSE_DESTROY = 38,
    FUSE_BATCH_FORGET = 42,
    FUSE_FALLOCATE = 43,
    FUSE_READDIRPLUS = 44,
    FUSE_RENAME2 = 45,
    FUSE_LSEEK = 46,
    FUSE_TMPFILE = 51,
    FUSE_OPERATION_COUNT
};

enum {
    FUSE_OPEN_WRITE_ONLY = 01,
    FUSE_OPEN_READ_WRITE = 02,
    FUSE_OPEN_EXCLUSIVE = 0200,
    FUSE_OPEN_TRUNCATE = 01000,
    FUSE_OPEN_APPEND = 02000,
    FUSE_OPEN_SYNC = 010000,
};

enum { FUSE_OPENED_DIRECT = 1, FUSE_OPENED_KEEP_CACHE = 2 };
enum { FUSE_RENAME_NO_REPLACE = 1, FUSE_RENAME_EXCHANGE = 2 };
enum { FUSE_WRITE_FROM_CACHE = 1 };
enum { FUSE_SYNC_ONLY_DATA = 1 };
enum { FUSE_LOCK_WHOLE_FILE = 1 };
enum { FUSE_XATTR_CREATE = 1, FUSE_XATTR_REPLACE = 2 };
enum { FUSE_SEEK_DATA = 3, FUSE_SEEK_HOLE = 4 };

enum {
    FUSE_CAN_READ_ASYNC = 1 << 0,
    FUSE_CAN_LOCK_RANGES = 1 << 1,
    FUSE_CAN_TRUNCATE_IN_OPEN = 1 << 3,
    FUSE_CAN_WRITE_BIG = 1 << 5,
    FUSE_CAN_LOCK_FILES = 1 << 10,
    FUSE_CAN_NOTICE_CHANGES = 1 << 12,
    FUSE_CAN_READDIRPLUS = 1 << 13,
    FUSE_CAN_DIRECT_ASYNC = 1 << 15,
    FUSE_CAN_LOOK_UP_IN_PARALLEL = 1 << 18,
    FUSE_CAN_USE_ACLS = 1 << 20,
    FUSE_CAN_SET_PAGES = 1 << 22,
    FUSE_CAN_CACHE_SYMLINKS = 1 << 23,
    FUSE_CAN_LEAVE_SET_ID_TO_SERVER = 1 << 28,
    FUSE_CAN_MORE = 1 << 30,
};

enum { FUSE_CAN_MAP_DIRECT = 1 << 4 }; /* in `more_flags` */

enum {
    FUSE_SET_MODE = 1 << 0,
    FUSE_SET_USER = 1 << 1,
    FUSE_SET_GROUP = 1 << 2,
    FUSE_SET_SIZE = 1 << 3,
    FUSE_SET_ACCESSED = 1 << 4,
    FUSE_SET_MODIFIED = 1 << 5,
    FUSE_SET_HANDLE = 1 << 6,
    FUSE_SET_ACCESSED_NOW = 1 << 7,
    FUSE_SET_MODIFIED_NOW = 1 << 8,
};

struct fuse_request_header {
    uint32_t size, operation;
    uint64_t unique, node;
    uint32_t user, group, process, padding;
};

struct fuse_reply_header {
    uint32_t size;
    int32_t error;
    uint64_t unique;
};

/* With FUSE_CAN_MORE, 32 more flags follow. */
struct fuse_init {
    uint32_t major, minor, read_ahead, flags;
};

struct fuse_init_reply {
    struct fuse_init init;
    uint16_t background_max, congestion_threshold;
    uint32_t write_max, time_granularity_ns;
    uint16_t pages_max, map_alignment;
    uint32_t more_flags, unused[7];
};

struct fuse_attributes {
    uint64_t inode, size, blocks, accessed, modified, changed;
    uint32_t accessed_ns, modified_ns, changed_ns;
    uint32_t mode, links, user, group, device, block_size, flags;
};

struct fuse_attributes_reply {
    uint64_t valid_s;
    uint32_t valid_ns, padding;
    struct fuse_attributes attributes;
};

struct fuse_entry {
    uint64_t node, generation, name_valid_s, attributes_valid_s;
    uint32_t name_valid_ns, attributes_valid_ns;
    struct fuse_attributes attributes;
};

/* Followed by the name, padded to eight bytes. */
struct fuse_listed_entry {
    struct fuse_entry entry;
    uint64_t inode, next_offset;
    uint32_t name_size, type;
};

struct fuse_forgotten {
    uint64_t node, lookups;
};

struct fuse_set_attributes {
    uint32_t which, padding;
    uint64_t handle, size, lock_owner, accessed, modified, changed;
    uint32_t accessed_ns, modified_ns, changed_ns, mode, unused, user, group, padding_end;
};

struct fuse_open {
    uint32_t flags, mode; /* the mode only in FUSE_CREATE */
};

struct fuse_opened {
    uint64_t handle;
    uint32_t flags, padding;
};

struct fuse_transfer {
    uint64_t handle, offset;
    uint32_t size, flags;
    uint64_t lock_owner;
    uint32_t open_flags, padding;
};

struct fuse_sync {
    uint64_t handle;
    uint32_t flags, padding;
};

struct fuse_flush {
    uint64_t handle, unused, lock_owner;
};

struct fuse_allocate {
    uint64_t handle, offset, size;
    uint32_t mode, padding;
};

struct fuse_seek {
    uint64_t handle, offset;
    uint32_t whence, padding;
};

struct fuse_range {
    uint64_t first, last;
    uint32_t type, process;
};

struct fuse_lock {
    uint64_t handle, owner;
    struct fuse_range range;
    uint32_t flags, padding;
};

/* The size of the value that follows the name, or of the room for the answer. */
struct fuse_xattr {
    uint32_t size, flags;
};

struct fuse_rename {
    uint64_t folder;
    uint32_t flags, padding; /* only in FUSE_RENAME2 */
};

struct fuse_space {
    uint64_t blocks, free_blocks, available_blocks, files, free_files;
    uint32_t block_size, name_max, fragment_size, unused[7];
};
