/*   berth-unpack layer   applies the tar archive on standard input
 *   berth-unpack finish  unmounts the disk, and prints the size of its file system */
#include "guest/unpack/unpack.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>

#include "common/container.h"
#include "guest/agent/ext4.h"

#define WHITEOUT ".wh."
#define OPAQUE_WHITEOUT ".wh..wh..opq"
#define GIBIBYTE (UINT64_C(1) << 30)

/* Every image keeps about this much room for its jobs. */
#define SPARE_BYTES (12 * GIBIBYTE)
#define SPARE_INODES 500000

enum { READ_SIZE = 256 << 10, ENTRY_COST = 16 << 10 };

/* The folder of the latest entry. Its times are restored once entries go to another folder. */
struct parent {
    char path[PATH_MAX];
    int folder;
    struct stat status;
    bool has_default_acl;
};

static bool fail(const char *action, const char *subject)
{
    (void)fprintf(stderr, "cannot %s %.300s: %s\n", action, subject, strerror(errno));
    return false;
}

/* Adds a margin, as the size from statvfs() leaves out the file system's own tables. */
static uint64_t size_round_up(uint64_t bytes)
{
    return (bytes + bytes / 32 + GIBIBYTE - 1) / GIBIBYTE * GIBIBYTE;
}

/* Grows the file system ahead of the writes. At the disk's limit, the next write may fail. */
static void room_provide(uint64_t size)
{
    static uint64_t unchecked = GIBIBYTE;
    struct statvfs space;
    size = size < CONTAINER_DISK_MAX ? size : CONTAINER_DISK_MAX;
    unchecked += size + ENTRY_COST;
    if (unchecked < GIBIBYTE || statvfs("/", &space) != 0)
        return;
    unchecked = 0;
    uint64_t free = space.f_bfree * space.f_frsize, total = space.f_blocks * space.f_frsize;
    if (free >= size + SPARE_BYTES && space.f_ffree >= SPARE_INODES)
        return;
    uint64_t wanted = size_round_up(total + size + 2 * GIBIBYTE);
    ext4_resize("/", (wanted < CONTAINER_DISK_MAX ? wanted : CONTAINER_DISK_MAX) / EXT4_BLOCK_SIZE);
}

static void parent_leave(struct parent *parent)
{
    if (parent->folder < 0)
        return;
    futimens(parent->folder, (struct timespec[]){parent->status.st_atim, parent->status.st_mtim});
    close(parent->folder);
    parent->folder = -1;
}

static bool parent_enter(struct parent *parent, const char *path)
{
    if (parent->folder >= 0 && strcmp(parent->path, path) == 0)
        return true;
    parent_leave(parent);
    (void)snprintf(parent->path, sizeof parent->path, "%s", path);
    parent->folder = folder_provide(path);
    if (parent->folder < 0)
        return false;
    parent->has_default_acl = fgetxattr(parent->folder, "system.posix_acl_default", NULL, 0) > 0;
    return fstat(parent->folder, &parent->status) == 0;
}

static bool whiteout_apply(struct parent *parent, const char *folder, const char *name)
{
    const char *victim = name + strlen(WHITEOUT);
    struct stat status;
    if (strcmp(name, OPAQUE_WHITEOUT) == 0)
        return parent_enter(parent, folder) && folder_remove_old(parent->folder);
    if (stat(folder, &status) != 0 || !S_ISDIR(status.st_mode))
        return true;
    errno = EINVAL;
    if (!*victim || !strcmp(victim, ".") || !strcmp(victim, ".."))
        return false;
    return parent_enter(parent, folder) && entry_remove_old(parent->folder, victim);
}

static bool entry_apply(struct archive *archive, struct archive_entry *entry, struct parent *parent)
{
    char path[PATH_MAX];
    if (!path_clean(archive_entry_pathname(entry) ?: "", path))
        return false;
    char *name = strrchr(path, '/');
    *name++ = '\0';
    const char *folder = *path ? path : "/";
    if (strncmp(name, WHITEOUT, strlen(WHITEOUT)) == 0)
        return whiteout_apply(parent, folder, name);
    room_provide((uint64_t)archive_entry_size(entry));
    if (!parent_enter(parent, folder))
        return false;
    if (*name)
        return entry_create(archive, entry, parent->folder, name, parent->has_default_acl);
    /* The entry is the root itself. */
    parent_leave(parent);
    errno = ENOTDIR;
    if (archive_entry_filetype(entry) != AE_IFDIR)
        return false;
    int root = folder_provide("/");
    bool ok = entry_create(archive, entry, root, ".", false);
    close(root);
    return ok;
}

static bool archive_fail(struct archive *archive)
{
    (void)fprintf(stderr, "it is not a whole tar archive: %s\n",
                  archive_error_string(archive) ?: "it is damaged");
    return false;
}

static bool layer_apply(void)
{
    static struct parent parent = {.folder = -1};
    if (chroot(CONTAINER_MOUNT_POINT) != 0 || chdir("/") != 0)
        return fail("enter", CONTAINER_MOUNT_POINT);
    struct archive *archive = archive_read_new();
    archive_read_support_format_tar(archive);
    archive_read_support_format_empty(archive);
    if (archive_read_open_fd(archive, STDIN_FILENO, READ_SIZE) != ARCHIVE_OK)
        return archive_fail(archive);
    /* In the C locale a name that is not ASCII brings a warning, and keeps its exact bytes. */
    struct archive_entry *entry;
    int result;
    while ((result = archive_read_next_header(archive, &entry)) == ARCHIVE_OK ||
           result == ARCHIVE_WARN) {
        if (!entry_apply(archive, entry, &parent))
            return errno == EBADMSG ? archive_fail(archive)
                                    : fail("unpack", archive_entry_pathname(entry) ?: "an entry");
    }
    parent_leave(&parent);
    return result == ARCHIVE_EOF || archive_fail(archive);
}

static bool disk_finish(void)
{
    struct ext4_superblock super;
    int disk = open("/dev/nvme0n1", O_RDONLY);
    if (umount(CONTAINER_MOUNT_POINT) != 0)
        return fail("unmount", "the disk");
    if (pread(disk, &super, sizeof super, EXT4_SUPERBLOCK_OFFSET) != sizeof super)
        return fail("read", "the disk");
    return printf("%" PRIu64 "\n", ext4_block_count(&super) * EXT4_BLOCK_SIZE) > 0;
}

int main(int count, char **arguments)
{
    if (count == 2 && strcmp(arguments[1], "layer") == 0)
        return !layer_apply();
    if (count == 2 && strcmp(arguments[1], "finish") == 0)
        return !disk_finish();
    (void)fputs("usage: berth-unpack layer|finish\n", stderr);
    return 2;
}
