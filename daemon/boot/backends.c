#include "daemon/boot/backends.h"

#include <stdio.h>
#include <string.h>
#include <xxhash.h>

#include "common/members.h"
#include "common/text.h"
#include "daemon/boot/profile.h"
#include "host/folder.h"

const struct field publish_fields[] = {
    {"protocol", FIELD_CHOICE, .choices = "tcp, udp", .fallback = "\"tcp\""},
    {"host_address", FIELD_TEXT, .max = 64, .fallback = "\"127.0.0.1\""},
    {"host_port", FIELD_INTEGER, .max = 65535, .fallback = "0"},
    {"guest_port", FIELD_INTEGER, .min = 1, .max = 65535, .required = true},
    {0},
};

const struct field share_fields[] = {
    {"folder", FIELD_PATH, .required = true},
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

static bool share_configure(json_t *given, struct machine_share *share, struct error *error)
{
    const char *folder = text_member(given, "folder", "");
    const char *mount_point = text_member(given, "mount_point", "");
    if (mount_point[0] != '/' || !mount_point[strspn(mount_point, "/")])
        return error_set(error, ERR_INVALID_FIELD,
                         "shares: mount_point must be an absolute path below /, not \"%s\"",
                         mount_point);
    share->read_only = member_is_on(given, "readonly");
    snprintf(share->mount_point, sizeof share->mount_point, "%s", mount_point);
    uint64_t hash = XXH64(folder, strlen(folder), share->read_only);
    share->id = XXH64(mount_point, strlen(mount_point), hash) >> 1 | 1; /* JSON's are signed */
    share->folder = host_folder_open(folder, error);
    return share->folder >= 0;
}

static bool shares_configure(json_t *shares, struct machine_backends *backends,
                             struct host_files *files, struct error *error)
{
    for (backends->share_count = 0; backends->share_count < json_array_size(shares);) {
        struct machine_share *share = &backends->shares[backends->share_count];
        if (!share_configure(json_array_get(shares, backends->share_count++), share, error))
            return false;
        files->files[files->count++] = share->folder;
        for (const struct machine_share *other = backends->shares; other < share; other++)
            if (!strcmp(other->mount_point, share->mount_point))
                return error_set(error, ERR_INVALID_FIELD, "two shares have the mount point %s",
                                 share->mount_point);
    }
    return true;
}

bool backends_configure(json_t *settings, struct machine_backends *backends,
                        struct host_files *files, struct error *error)
{
    json_t *forwards = json_object_get(settings, "publish");
    json_t *host_ports = json_object_get(settings, "allow_host");
    backends->network = strcmp(text_member(settings, "network", ""), "nat") == 0;
    backends->forward_count = (unsigned)json_array_size(forwards);
    backends->host_port_count = (unsigned)json_array_size(host_ports);
    if (!backends->network && (backends->forward_count || backends->host_port_count))
        return error_set(error, ERR_INVALID_FIELD, "publish and allow_host need the network nat");
    if (profile_of(settings) != PROFILE_LINUX &&
        json_array_size(json_object_get(settings, "shares")))
        return error_set(error, ERR_INVALID_FIELD, "shares need virtio, and so the linux profile");
    for (unsigned i = 0; i < backends->host_port_count; i++)
        backends->host_ports[i] = (unsigned)json_integer_value(json_array_get(host_ports, i));
    for (unsigned i = 0; i < backends->forward_count; i++)
        if (!forward_configure(json_array_get(forwards, i), &backends->forwards[i], error))
            return false;
    return shares_configure(json_object_get(settings, "shares"), backends, files, error);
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
