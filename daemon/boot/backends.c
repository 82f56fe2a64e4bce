#include "daemon/boot/backends.h"

#include <stdio.h>
#include <string.h>
#include <xxhash.h>

#include "common/members.h"
#include "common/text.h"
#include "daemon/boot/network.h"
#include "daemon/boot/profile.h"
#include "daemon/store/volumes.h"
#include "host/folder.h"

const struct field share_fields[] = {
    {"folder", FIELD_PATH, .required = true},
    {"mount_point", FIELD_TEXT, .min = 1, .max = MACHINE_MAX_MOUNT_POINT - 1, .required = true},
    {"readonly", FIELD_BOOLEAN, .fallback = "false"},
    {"within", FIELD_PATH, .traits = 0},
    {0},
};

const struct field volume_fields[] = {
    {"name", FIELD_NAME, .required = true},
    {"mount_point", FIELD_TEXT, .min = 1, .max = MACHINE_MAX_MOUNT_POINT - 1, .required = true},
    {"readonly", FIELD_BOOLEAN, .fallback = "false"},
    {0},
};

/* The check is on the open folder, since a guest can turn a part of the path into a link. */
static uv_file share_open(json_t *given, struct error *error)
{
    const char *path = text_member(given, "folder", ""),
               *limit = text_member(given, "within", NULL);
    uv_file folder = host_folder_open(path, error);
    if (!limit || (folder >= 0 && path_is_within(host_folder_locate(folder).text, limit)))
        return folder;
    file_close(folder);
    /* One message for every cause, so that a link cannot find out what exists elsewhere. */
    error_set(error, ERR_FORBIDDEN, "cannot share %s: it is not a readable folder within %s", path,
              limit);
    return -1;
}

static bool share_configure(struct service *service, json_t *given, struct machine_share *share,
                            struct error *error)
{
    const char *volume = text_member(given, "name", NULL);
    const char *folder = volume ?: text_member(given, "folder", "");
    const char *mount_point = text_member(given, "mount_point", "");
    if (mount_point[0] != '/' || !mount_point[strspn(mount_point, "/")])
        return error_set(error, ERR_INVALID_FIELD,
                         "shares: mount_point must be an absolute path below /, not \"%s\"",
                         mount_point);
    share->read_only = member_is_on(given, "readonly");
    snprintf(share->mount_point, sizeof share->mount_point, "%s", mount_point);
    uint64_t hash = XXH64(folder, strlen(folder), share->read_only);
    share->id =
        XXH64(mount_point, strlen(mount_point), hash) >> 1 | 1; /* JSON's integers are signed */
    share->folder = volume ? volume_open(service, volume, error) : share_open(given, error);
    return share->folder >= 0;
}

json_t *backends_mount_at(json_t *settings, size_t index)
{
    json_t *shares = json_object_get(settings, "shares");
    size_t count = json_array_size(shares);
    return index < count ? json_array_get(shares, index)
                         : json_array_get(json_object_get(settings, "volumes"), index - count);
}

static bool shares_configure(struct service *service, json_t *settings,
                             struct machine_backends *backends, struct host_files *files,
                             struct error *error)
{
    if (backends_mount_at(settings, MACHINE_MAX_SHARES))
        return error_set(error, ERR_INVALID_FIELD, "a VM can have %d shares and volumes in all",
                         MACHINE_MAX_SHARES);
    backends->share_count = 0;
    for (json_t *given; (given = backends_mount_at(settings, backends->share_count));) {
        struct machine_share *share = &backends->shares[backends->share_count++];
        if (!share_configure(service, given, share, error))
            return false;
        files->files[files->count++] = share->folder;
        for (const struct machine_share *other = backends->shares; other < share; other++)
            if (!strcmp(other->mount_point, share->mount_point))
                return error_set(error, ERR_INVALID_FIELD, "two shares have the mount point %s",
                                 share->mount_point);
    }
    return true;
}

bool backends_configure(struct service *service, json_t *settings,
                        struct machine_backends *backends, struct host_files *files,
                        struct error *error)
{
    if (!network_configure(settings, backends, error))
        return false;
    if (profile_of(settings) != PROFILE_LINUX && backends_mount_at(settings, 0))
        return error_set(error, ERR_INVALID_FIELD, "shares need virtio, and so the linux profile");
    return shares_configure(service, settings, backends, files, error);
}
