/* The little that the first process and the unpacker need of the image's file system. */
#pragma once

#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define EXT4_BLOCK_SIZE 4096 /* as packaging/build-container-kit makes it */
#define EXT4_SUPERBLOCK_OFFSET 1024
#define EXT4_IOC_RESIZE_FS _IOW('f', 16, uint64_t)

struct ext4_superblock {
    uint32_t inode_count, block_count_low;
    uint8_t unused_08[0x78 - 0x08];
    char label[16];
    uint8_t unused_88[0x150 - 0x88];
    uint32_t block_count_high;
};

static inline uint64_t ext4_block_count(const struct ext4_superblock *super)
{
    return (uint64_t)super->block_count_high << 32 | super->block_count_low;
}

static inline bool ext4_resize(const char *mount_point, uint64_t blocks)
{
    int folder = open(mount_point, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    bool ok = ioctl(folder, EXT4_IOC_RESIZE_FS, &blocks) == 0;
    close(folder);
    return ok;
}
