/* Finds the image's disk, and makes it the root. */
#include "guest/agent/container.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "guest/agent/ext4.h"

#define ROOT_LABEL "berth-container"

enum { ROOT_TIMEOUT_MS = 60000, ROOT_POLL_MS = 2 };

struct root {
    char device[PATH_MAX];
    uint64_t blocks, disk_blocks;
};

static bool disk_is_root(const char *device, struct root *root)
{
    struct ext4_superblock super;
    int file = open(device, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return false;
    bool is_root = pread(file, &super, sizeof super, EXT4_SUPERBLOCK_OFFSET) == sizeof super &&
                   strncmp(super.label, ROOT_LABEL, sizeof super.label) == 0;
    if (is_root) {
        (void)snprintf(root->device, sizeof root->device, "%s", device);
        root->blocks = ext4_block_count(&super);
        root->disk_blocks = (uint64_t)lseek(file, 0, SEEK_END) / EXT4_BLOCK_SIZE;
    }
    close(file);
    return is_root;
}

static bool root_find(struct root *root)
{
    glob_t found;
    bool is_found = false;
    if (glob("/dev/{nvme*n[0-9],nvme*n1[0-9],sd[a-z]}", GLOB_BRACE, NULL, &found) != 0)
        return false;
    for (size_t i = 0; !is_found && i < found.gl_pathc; i++)
        is_found = disk_is_root(found.gl_pathv[i], root);
    globfree(&found);
    return is_found;
}

bool root_mount(bool fills_disk)
{
    struct root root;
    int64_t deadline = clock_monotonic_ms() + ROOT_TIMEOUT_MS;
    while (!root_find(&root)) {
        if (clock_monotonic_ms() > deadline) {
            errno = ENODEV;
            init_complain("find the disk that is labelled " ROOT_LABEL);
            return false;
        }
        usleep(ROOT_POLL_MS * 1000);
    }
    /* Unused inode tables are never read, and zeroing them would only fill the overlay. */
    if (mount(root.device, CONTAINER_MOUNT_POINT, "ext4", 0,
              "noinit_itable,no_prefetch_block_bitmaps") != 0) {
        init_complain("mount the root file system");
        return false;
    }
    if (fills_disk && root.disk_blocks > root.blocks &&
        !ext4_resize(CONTAINER_MOUNT_POINT, root.disk_blocks))
        init_complain("grow the root file system");
    return true;
}

static void system_mount(void)
{
    enum { INERT = MS_NOSUID | MS_NODEV | MS_NOEXEC };
    static const struct {
        const char *type, *place;
        unsigned long flags;
        const char *options;
    } mounts[] = {
        {"proc", "/proc", INERT, NULL},
        {"sysfs", "/sys", INERT, NULL},
        {"cgroup2", "/sys/fs/cgroup", INERT, "nsdelegate"},
        {"devtmpfs", "/dev", MS_NOSUID, "mode=755"},
        {"devpts", "/dev/pts", MS_NOSUID | MS_NOEXEC, "gid=5,mode=620,ptmxmode=666"},
        {"tmpfs", "/dev/shm", MS_NOSUID | MS_NODEV, NULL},
        {"mqueue", "/dev/mqueue", INERT, NULL},
        {"tmpfs", "/run/berth", MS_NOSUID | MS_NODEV, "mode=755"},
    };
    static const char *const links[][2] = {
        {"/proc/self/fd", "/dev/fd"},
        {"/proc/self/fd/0", "/dev/stdin"},
        {"/proc/self/fd/1", "/dev/stdout"},
        {"/proc/self/fd/2", "/dev/stderr"},
    };
    for (size_t i = 0; i < sizeof mounts / sizeof *mounts; i++) {
        folders_make(mounts[i].place);
        if (mount(mounts[i].type, mounts[i].place, mounts[i].type, mounts[i].flags,
                  mounts[i].options) != 0)
            (void)fprintf(stderr, "berth-agent: cannot mount %s: %s\n", mounts[i].place,
                          strerror(errno));
    }
    for (size_t i = 0; i < sizeof links / sizeof *links; i++)
        (void)!symlink(links[i][0], links[i][1]);
}

/* Opening one of these loads its driver. */
static void nodes_make(void)
{
    enum { MISC = 10, TUN = 200, FUSE = 229, LOOP_CONTROL = 237 };
    mode_t mask = umask(0);
    mkdir("/dev/net", 0755);
    mknod("/dev/net/tun", S_IFCHR | 0666, makedev(MISC, TUN));
    mknod("/dev/fuse", S_IFCHR | 0666, makedev(MISC, FUSE));
    chmod("/dev/fuse", 0666);
    mknod("/dev/loop-control", S_IFCHR | 0660, makedev(MISC, LOOP_CONTROL));
    umask(mask);
}

static bool root_enter(void)
{
    if (chdir(CONTAINER_MOUNT_POINT) != 0)
        return false;
    if (mount(".", "/", NULL, MS_MOVE, NULL) != 0)
        return false;
    return chroot(".") == 0 && chdir("/") == 0;
}

/* The image's links are followed only after the switch, so that they lead into the image. */
bool root_switch(void)
{
    int kit = open_tree(AT_FDCWD, KIT, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    if (kit < 0 || !root_enter()) {
        init_complain("switch to the root file system");
        return false;
    }
    system_mount();
    folders_make(KIT);
    bool ok = move_mount(kit, "", AT_FDCWD, KIT, MOVE_MOUNT_F_EMPTY_PATH) == 0;
    if (!ok)
        init_complain("mount Berth's tools at " KIT);
    close(kit);
    /* Both the image's modprobe and ours look for modules here. */
    folders_make("/lib/modules");
    if (mount(KIT "/modules", "/lib/modules", NULL, MS_BIND, NULL) != 0)
        init_complain("mount the kernel's modules");
    nodes_make();
    return ok;
}
