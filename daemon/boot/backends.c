#include "daemon/boot/backends.h"

#include <stdio.h>
#include <string.h>
#include <xxhash.h>

#include "common/members.h"
#include "common/text.h"
#include "daemon/boot/profile.h"
#include "daemon/store/volumes.h"
#include "host/folder.h"

const struct field publish_fields[] = {
    {"protocol", FIELD_CHOICE, .choices = "tcp, udp", .fallback = "\"tcp\""},
    {"host_address", FIELD_TEXT, .max = 64, .fallback = "\"127.0.0.1\""},
    {"host_port", FIELD_INTEGER, .max = 65535, .fallback = "0"},
    {"guest_port", FIELD_INTEGER, .min = 1, .max = 65535, .required = true},
    {"granted", FIELD_BOOLEAN, .traits = 0},
    {0},
};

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

static bool forward_configure(json_t *given, struct machine_forward *forward, struct error *error)
{
    const char *address = text_member(given, "host_address", "");
    uint8_t parsed[4];
    if (uv_inet_pton(AF_INET, address, parsed))
        return error_set(error, ERR_INVALID_FIELD,
                         "publish: host_address must be an IPv4 address, not \"%s\"", address);
    *forward = (struct machine_forward){.udp = !strcmp(text_member(given, "protocol", ""), "udp"),
                                        .host_port = (unsigned)member_number(given, "host_port"),
                                        .guest_port = (unsigned)member_number(given, "guest_port")};
    snprintf(forward->host_address, sizeof forward->host_address, "%s", address);
    return true;
}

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
    share->id = XXH64(mount_point, strlen(mount_point), hash) >> 1 | 1; /* JSON's are signed */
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
    json_t *forwards = json_object_get(settings, "publish");
    json_t *host_ports = json_object_get(settings, "allow_host");
    backends->network = strcmp(text_member(settings, "network", ""), "nat") == 0;
    backends->forward_count = (unsigned)json_array_size(forwards);
    backends->host_port_count = (unsigned)json_array_size(host_ports);
    if (!backends->network && (backends->forward_count || backends->host_port_count))
        return error_set(error, ERR_INVALID_FIELD, "publish and allow_host need the network nat");
    if (profile_of(settings) != PROFILE_LINUX && backends_mount_at(settings, 0))
        return error_set(error, ERR_INVALID_FIELD, "shares need virtio, and so the linux profile");
    for (unsigned i = 0; i < backends->host_port_count; i++)
        backends->host_ports[i] = (unsigned)json_integer_value(json_array_get(host_ports, i));
    for (unsigned i = 0; i < backends->forward_count; i++)
        if (!forward_configure(json_array_get(forwards, i), &backends->forwards[i], error))
            return false;
    return shares_configure(service, settings, backends, files, error);
}

json_t *backends_describe_ports(json_t *settings, json_t *status)
{
    json_t *wanted = json_object_get(settings, "publish"),
           *bound = json_object_get(status, "ports");
    if (!bound || json_array_size(bound) != json_array_size(wanted))
        return NULL;
    json_t *ports = json_deep_copy(wanted);
    for (size_t i = 0; i < json_array_size(ports); i++)
        json_object_set(json_array_get(ports, i), "host_port", json_array_get(bound, i));
    return ports;
}
