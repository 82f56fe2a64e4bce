#include "daemon/store/identity.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/members.h"
#include "common/text.h"
#include "daemon/store/layers.h"
#include "host/clock.h"

/* The start of a disk holds its partition table and first superblock, which any mount rewrites. */
enum { SAMPLE_SIZE = 32 << 20, NS_PER_SECOND = 1000000000 };

/* These numbers are stored as text, as many JSON readers round large ones. */
static json_t *number_text(int64_t number)
{
    char text[24];
    snprintf(text, sizeof text, "%" PRId64, number);
    return json_string(text);
}

static int64_t number_read(json_t *identity, const char *key)
{
    return strtoll(text_member(identity, key, "0"), NULL, 10);
}

static int64_t modified_time(const uv_stat_t *status)
{
    return (int64_t)status->st_mtim.tv_sec * NS_PER_SECOND + status->st_mtim.tv_nsec;
}

const char *identity_file(json_t *identity)
{
    return text_member(identity, "file", "");
}

json_t *identity_create(const char *path, const char *format, const uv_stat_t *status)
{
    return json_pack("{so ss sI so}", "file", text_from(path), "format", format, "size",
                     (json_int_t)status->st_size, "modified", number_text(modified_time(status)));
}

json_t *identity_of_open_file(const char *path, struct error *error)
{
    uv_stat_t status;
    if (!file_stat(path, &status, error))
        return NULL;
    return json_pack("{so so}", "file", text_from(path), "inode",
                     number_text((int64_t)status.st_ino));
}

static json_t *sample_read(const char *path, struct error *error)
{
    uv_file file = file_open(path, UV_FS_O_RDONLY, error);
    json_t *sample = file < 0 ? NULL : layer_sample(file, path, SAMPLE_SIZE, error);
    file_close(file);
    return sample;
}

bool identity_pin(json_t *identity, struct error *error)
{
    uv_stat_t status;
    if (!file_stat(identity_file(identity), &status, error))
        return false;
    json_t *sample = sample_read(identity_file(identity), error);
    if (!sample)
        return false;
    json_object_del(identity, "inode"); /* a copy with the same contents and time will do */
    json_object_update_new(
        identity, json_pack("{sI so so so}", "size", (json_int_t)status.st_size, "modified",
                            number_text(modified_time(&status)), "changed",
                            number_text(host_file_change_time(&status)), "sample", sample));
    return true;
}

bool identity_is_pinned(json_t *identity)
{
    return json_object_get(identity, "modified");
}

void identity_unpin(json_t *identity)
{
    static const char *const keys[] = {"size", "modified", "changed", "sample"};
    for (size_t i = 0; i < sizeof keys / sizeof *keys; i++)
        json_object_del(identity, keys[i]);
}

static bool has_changed(json_t *identity, struct error *error)
{
    int64_t modified = number_read(identity, "modified");
    return error_set(
        error, ERR_IMAGE_CHANGED,
        "%s has changed since the VM came to depend on it; put the original back, with "
        "its time stamp (@%" PRId64 ".%09d)",
        identity_file(identity), modified / NS_PER_SECOND, (int)(modified % NS_PER_SECOND));
}

static bool sample_check(json_t *identity, struct error *error)
{
    json_t *sample = sample_read(identity_file(identity), error);
    if (!sample)
        return false;
    bool matches = json_equal(sample, json_object_get(identity, "sample"));
    json_decref(sample);
    return matches || has_changed(identity, error);
}

bool identity_check(json_t *identity, struct error *error)
{
    const char *path = identity_file(identity);
    uv_stat_t status;
    if (!file_stat(path, &status, error))
        return false;
    if (json_object_get(identity, "inode") &&
        number_read(identity, "inode") != (int64_t)status.st_ino)
        return error_set(error, ERR_IMAGE_CHANGED,
                         "%s was replaced while the VM had it open; put the original back", path);
    if (!identity_is_pinned(identity))
        return true;

    /* A device's times are those of its node, and say nothing of its contents. */
    bool has_sample = json_object_get(identity, "sample");
    if (has_sample && (status.st_mode & S_IFMT) == S_IFBLK)
        return sample_check(identity, error);
    if (member_number(identity, "size") != (int64_t)status.st_size ||
        number_read(identity, "modified") != modified_time(&status))
        return has_changed(identity, error);
    int64_t changed = host_file_change_time(&status);
    bool is_untouched = changed && changed == number_read(identity, "changed");
    return is_untouched || !has_sample || sample_check(identity, error);
}
