#include "daemon/store/identity.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/members.h"
#include "common/text.h"
#include "daemon/store/layers.h"
#include "host/clock.h"

/* Only this much of a file is checksummed, as reading more would slow every save. The start of a
 * disk holds its partition table and first superblock, which any mount rewrites. */
enum { SAMPLE_SIZE = 256 << 20, NS_PER_SECOND = 1000000000 };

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

static int64_t nanoseconds(uv_timespec_t time)
{
    return (int64_t)time.tv_sec * NS_PER_SECOND + time.tv_nsec;
}

const char *identity_file(json_t *identity)
{
    return text_member(identity, "file", "");
}

json_t *identity_create(const char *path, const char *format, const uv_stat_t *status)
{
    return json_pack("{so ss sI so}", "file", text_from(path), "format", format, "size",
                     (json_int_t)status->st_size, "modified",
                     number_text(nanoseconds(status->st_mtim)));
}

static void file_note(json_t *identity, const uv_stat_t *status)
{
    json_object_set_new(identity, "inode", number_text((int64_t)status->st_ino));
    json_object_set_new(identity, "born", number_text(host_file_birth_time(status)));
}

/* Some file systems number their files anew at each mount, but keep their times of birth. */
static bool is_same_file(json_t *identity, const uv_stat_t *status)
{
    int64_t born = host_file_birth_time(status);
    return number_read(identity, "inode") == (int64_t)status->st_ino ||
           (born && born == number_read(identity, "born"));
}

/* Returns the attributes whose change moves a file's change time without a write. */
static json_t *attributes_of(const uv_stat_t *status)
{
    return json_pack("[IIII]", (json_int_t)status->st_mode, (json_int_t)status->st_uid,
                     (json_int_t)status->st_gid, (json_int_t)status->st_nlink);
}

/* Returns 0 where the change time cannot reveal a write: for a device, or if times are whole
 * seconds. */
static int64_t change_time(const uv_stat_t *status)
{
    return (status->st_mode & S_IFMT) == S_IFREG && status->st_ctim.tv_nsec
               ? host_file_change_time(status)
               : 0;
}

json_t *identity_of_open_file(const char *path, struct error *error)
{
    uv_stat_t status;
    if (!file_stat(path, &status, error))
        return NULL;
    json_t *identity = json_pack("{so}", "file", text_from(path));
    file_note(identity, &status);
    return identity;
}

static json_t *sample_read(const char *path, bool *is_whole, struct error *error)
{
    uint64_t left = SAMPLE_SIZE;
    uv_file file = file_open(path, UV_FS_O_RDONLY, error);
    json_t *sample = file < 0 ? NULL : layer_sample(file, path, &left, error);
    file_close(file);
    *is_whole = left > 0;
    return sample;
}

/* Each `berth run` on a user's image pins it, so the latest samples are remembered. */
static struct {
    uv_mutex_t lock;
    json_t *samples; /* by device, inode and change time */
} recent;

static void recent_create(void)
{
    uv_mutex_init(&recent.lock);
    recent.samples = json_object();
}

static json_t *sample_recall_or_read(const char *path, const uv_stat_t *status, struct error *error)
{
    enum { RECENT_LIMIT = 256 };
    char key[72];
    snprintf(key, sizeof key, "%" PRIu64 " %" PRIu64 " %" PRId64, status->st_dev, status->st_ino,
             change_time(status));
    static uv_once_t once = UV_ONCE_INIT;
    uv_once(&once, recent_create);
    uv_mutex_lock(&recent.lock);
    json_t *sample = json_incref(json_object_get(recent.samples, key));
    uv_mutex_unlock(&recent.lock);
    if (sample)
        return sample;

    bool is_whole;
    sample = sample_read(path, &is_whole, error);
    if (!sample || !change_time(status))
        return sample;
    uv_mutex_lock(&recent.lock);
    if (json_object_size(recent.samples) == RECENT_LIMIT)
        json_object_clear(recent.samples);
    json_object_set(recent.samples, key, sample);
    uv_mutex_unlock(&recent.lock);
    return sample;
}

bool identity_pin(json_t *identity, struct error *error)
{
    uv_stat_t status;
    if (!file_stat(identity_file(identity), &status, error))
        return false;
    json_t *sample = sample_recall_or_read(identity_file(identity), &status, error);
    if (!sample)
        return false;
    file_note(identity, &status);
    json_object_update_new(identity,
                           json_pack("{sI so so so so}", "size", (json_int_t)status.st_size,
                                     "modified", number_text(nanoseconds(status.st_mtim)),
                                     "changed", number_text(change_time(&status)), "attributes",
                                     attributes_of(&status), "sample", sample));
    return true;
}

bool identity_is_pinned(json_t *identity)
{
    return json_object_get(identity, "modified");
}

void identity_unpin(json_t *identity)
{
    static const char *const keys[] = {"size", "modified", "changed", "attributes", "sample"};
    for (size_t i = 0; i < sizeof keys / sizeof *keys; i++)
        json_object_del(identity, keys[i]);
    struct error missing; /* the write then fails too */
    uv_stat_t status;
    if (file_stat(identity_file(identity), &status, &missing))
        file_note(identity, &status);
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

/* For a file whose change time has moved: whether only a write can explain that. A copy that was
 * put in its place, or a change of attributes, moves the time too. */
static bool may_have_been_written(json_t *identity, const uv_stat_t *status)
{
    json_t *attributes = attributes_of(status);
    bool is_unexplained = change_time(status) && number_read(identity, "changed") &&
                          number_read(identity, "inode") == (int64_t)status->st_ino &&
                          number_read(identity, "born") == host_file_birth_time(status) &&
                          json_equal(attributes, json_object_get(identity, "attributes"));
    json_decref(attributes);
    return is_unexplained;
}

static bool contents_check(json_t *identity, const uv_stat_t *status, struct error *error)
{
    const char *path = identity_file(identity);
    bool is_whole;
    json_t *sample = sample_read(path, &is_whole, error);
    if (!sample)
        return false;
    bool matches = json_equal(sample, json_object_get(identity, "sample"));
    json_decref(sample);
    if (!matches)
        return has_changed(identity, error);
    return is_whole || !may_have_been_written(identity, status) ||
           error_set(
               error, ERR_IMAGE_CHANGED,
               "%s may have changed since the VM came to depend on it, although its time stamp "
               "has not; if its contents are the same, put a copy made with `cp -p` in its place",
               path);
}

bool identity_check(json_t *identity, struct error *error)
{
    const char *path = identity_file(identity);
    uv_stat_t status;
    if (!file_stat(path, &status, error))
        return false;
    /* A device's number and times are those of its node, which each boot of the host makes anew. */
    bool is_device = (status.st_mode & S_IFMT) == S_IFBLK,
         has_sample = json_object_get(identity, "sample");
    if (!identity_is_pinned(identity))
        return is_device || !json_object_get(identity, "inode") ||
               is_same_file(identity, &status) ||
               error_set(error, ERR_IMAGE_CHANGED,
                         "%s was replaced while the VM was using it; put the original back", path);
    if (is_device && has_sample)
        return contents_check(identity, &status, error);
    if (member_number(identity, "size") != (int64_t)status.st_size ||
        number_read(identity, "modified") != nanoseconds(status.st_mtim))
        return has_changed(identity, error);
    bool is_untouched =
        change_time(&status) && change_time(&status) == number_read(identity, "changed");
    return is_untouched || !has_sample || contents_check(identity, &status, error);
}
