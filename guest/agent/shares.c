/* The host offers all shares as folders of one file system; each is bound to its own place. */
#include "guest/agent/agent.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#define SHARES_ROOT "/run/berth/shares"
#define READ_AHEAD_KIB "4096"

static bool share_listed(const struct share *share, const struct share *list, unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        if (!strcmp(list[i].name, share->name))
            return true;
    return false;
}

/* Linux reads ahead 128 KiB unless told otherwise, an eighth of what one request can carry. */
static void root_raise_read_ahead(void)
{
    struct stat root;
    char path[64];
    if (stat(SHARES_ROOT, &root))
        return;
    (void)snprintf(path, sizeof path, "/sys/class/bdi/%u:%u/read_ahead_kb", major(root.st_dev),
                   minor(root.st_dev));
    FILE *setting = fopen(path, "we");
    if (setting) {
        (void)fputs(READ_AHEAD_KIB, setting);
        (void)fclose(setting);
    }
}

static bool folder_is_mount_of_root(const char *path)
{
    struct stat folder, root, parent;
    return !stat(path, &folder) && !stat(SHARES_ROOT, &root) && !stat(SHARES_ROOT "/..", &parent) &&
           root.st_dev != parent.st_dev && folder.st_dev == root.st_dev;
}

static bool root_mount(void)
{
    if (folder_is_mount_of_root(SHARES_ROOT))
        return true;
    folders_make(SHARES_ROOT);
    if (mount(AGENT_SHARES_TAG, SHARES_ROOT, "virtiofs", 0, NULL))
        return false;
    root_raise_read_ahead();
    return true;
}

static bool share_mount(const struct share *share)
{
    char source[PATH_MAX];
    (void)snprintf(source, sizeof source, SHARES_ROOT "/%s", share->name);
    if (!root_mount())
        return false;
    folders_make(share->mount_point);
    if (mount(source, share->mount_point, NULL, MS_BIND, NULL))
        return false;
    /* The host enforces this anyway; the flag lets programs see it beforehand. */
    if (share->read_only)
        mount(NULL, share->mount_point, NULL, MS_BIND | MS_REMOUNT | MS_RDONLY, NULL);
    return true;
}

static bool path_is_within(const char *path, const char *folder)
{
    size_t size = strlen(folder);
    return strncmp(path, folder, size) == 0 &&
           (!path[size] || path[size] == '/' || folder[size - 1] == '/');
}

/* A share must be mounted again if one around it changes: unmounting the outer one takes it along,
 * and mounting a new outer one hides it. */
static bool share_can_stay(const struct share *share, const struct setup *setup,
                           const struct share *wanted, unsigned count)
{
    for (unsigned i = 0; i < setup->mounted_count; i++) {
        const struct share *outer = &setup->mounted[i];
        if (path_is_within(share->mount_point, outer->mount_point) &&
            !share_listed(outer, wanted, count))
            return false;
    }
    for (const struct share *outer = wanted; outer < wanted + count; outer++) {
        if (path_is_within(share->mount_point, outer->mount_point) &&
            !share_listed(outer, setup->mounted, setup->mounted_count))
            return false;
    }
    return true;
}

static void shares_unmount(struct setup *setup, const struct share *wanted, unsigned count)
{
    bool stays[SHARES_MAX];
    for (unsigned i = 0; i < setup->mounted_count; i++)
        stays[i] = share_can_stay(&setup->mounted[i], setup, wanted, count);
    unsigned kept = 0;
    for (unsigned i = 0; i < setup->mounted_count; i++) {
        struct share share = setup->mounted[i];
        if (stays[i]) {
            setup->mounted[kept++] = share;
            continue;
        }
        umount2(share.mount_point, MNT_DETACH);
        free(share.name);
        free(share.mount_point);
    }
    setup->mounted_count = kept;
}

void shares_apply(struct setup *setup, const struct share *wanted, unsigned count)
{
    shares_unmount(setup, wanted, count);
    setup->failure[0] = 0;
    for (const struct share *share = wanted; share < wanted + count; share++) {
        if (share_listed(share, setup->mounted, setup->mounted_count))
            continue;
        if (share_mount(share))
            setup->mounted[setup->mounted_count++] =
                (struct share){strdup(share->name), strdup(share->mount_point), share->read_only};
        else
            (void)snprintf(setup->failure, sizeof setup->failure,
                           "the guest cannot mount the share at %s: %s", share->mount_point,
                           errno == ENODEV ? "its kernel lacks virtiofs" : strerror(errno));
    }
}

/* A thread that waits for a lock is in state D only once a signal has come for it. Ending its wait
 * before that would hand it an error that only the kernel should see. */
void shares_check_waiter(uint64_t request, uint32_t thread)
{
    char path[64], status[512] = "";
    (void)snprintf(path, sizeof path, "/proc/%" PRIu32 "/task/%" PRIu32 "/stat", thread, thread);
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return;
    const char *name_end = read(file, status, sizeof status - 1) > 0 ? strrchr(status, ')') : NULL;
    close(file);
    if (!name_end || strncmp(name_end, ") D", 3) != 0)
        return;
    (void)snprintf(path, sizeof path, SHARES_ROOT "/" AGENT_INTERRUPT_PREFIX "%" PRIx64, request);
    (void)!access(path, F_OK);
}
