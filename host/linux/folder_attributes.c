/* Extended attributes: a guest's own, and Berth's notes of owners.
 *
 *   user.berth.owner.UID.GID   The file's owner. It is in the name, as listing names takes no
 *                              permission to read the file.
 *   user.berth.of.STAMP        "UID.GID" of a link, FIFO or socket in this folder
 *   user.berth.guest.NAME      A guest's trusted.* or security.*, which must mean nothing here */
#include <inttypes.h>
#include <linux/limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "host/linux/folder_private.h"

#define BERTH_PREFIX "user.berth."
#define OWNER_PREFIX BERTH_PREFIX "owner."
#define OWNER_OF_PREFIX BERTH_PREFIX "of."
#define GUEST_PREFIX BERTH_PREFIX "guest."

/* ext4 has 4 KiB for all of a folder's attributes, and some of that must stay for the user's. */
enum { PARENT_NAMES_MAX = 1536 };

struct attribute_name {
    char text[XATTR_NAME_MAX + 1];
};

struct attribute_names {
    char *text;
    size_t size;
    char few[2048];
};

static const char *after_prefix(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

static ssize_t names_ask(int file, const char *name, char *text, size_t room)
{
    /* flistxattr() is quicker, but fails for an O_PATH descriptor. */
    ssize_t size = *name ? -1 : flistxattr(file, text, room);
    if (!*name && (size >= 0 || errno != EBADF))
        return size;
    struct proc_path path = proc_path_of(file, name);
    return (*name ? llistxattr : listxattr)(path.text, text, room);
}

/* A failure gives an empty list. */
static void names_read(struct attribute_names *names, int file, const char *name)
{
    names->text = names->few;
    ssize_t size = names_ask(file, name, names->few, sizeof names->few);
    if (size < 0 && errno == ERANGE && (names->text = malloc(XATTR_LIST_MAX)))
        size = names_ask(file, name, names->text, XATTR_LIST_MAX);
    names->size = size < 0 ? 0 : (size_t)size;
}

static void names_free(struct attribute_names *names)
{
    if (names->text != names->few)
        free(names->text);
}

#define FOR_EACH_NAME(name, names)                                                                 \
    for (const char *(name) = (names).text; (name) < (names).text + (names).size;                  \
         (name) += strlen(name) + 1)

static void owner_parse(const char *text, struct host_status *status)
{
    char *end;
    unsigned long user = strtoul(text, &end, 10);
    unsigned long group = *end == '.' ? strtoul(end + 1, &end, 10) : UINT32_MAX;
    if (*end || user >= UINT32_MAX || group >= UINT32_MAX)
        return;
    status->owner = (struct host_owner){(uint32_t)user, (uint32_t)group};
    status->flags |= HOST_HAS_OWNER;
}

static bool is_privileged(const char *guest_name)
{
    return after_prefix(guest_name, "trusted.") || after_prefix(guest_name, "security.");
}

/* Returns NULL for an attribute that guests do not see. */
static const char *name_for_guest(const char *host_name)
{
    const char *inner = after_prefix(host_name, GUEST_PREFIX);
    if (inner)
        return is_privileged(inner) ? inner : NULL;
    return after_prefix(host_name, "user.") && !after_prefix(host_name, BERTH_PREFIX) ? host_name
                                                                                      : NULL;
}

static int name_for_host(const char *guest_name, struct attribute_name *host_name)
{
    if (after_prefix(guest_name, BERTH_PREFIX))
        return UV_EPERM;
    if (!is_privileged(guest_name) && !after_prefix(guest_name, "user."))
        return UV_ENOTSUP;
    int size = snprintf(host_name->text, sizeof host_name->text, "%s%s",
                        is_privileged(guest_name) ? GUEST_PREFIX : "", guest_name);
    return (size_t)size < sizeof host_name->text ? 0 : UV_ERANGE;
}

static struct attribute_name name_in_parent(const struct host_status *status)
{
    struct attribute_name name;
    snprintf(name.text, sizeof name.text, OWNER_OF_PREFIX "%016" PRIx64,
             status->id.stamp ^ status->id.inode);
    return name;
}

bool status_takes_attributes(const struct host_status *status)
{
    return S_ISREG(status->mode) || S_ISDIR(status->mode);
}

void attributes_read(int file, const char *name, struct host_status *status)
{
    struct attribute_names names;
    names_read(&names, file, name);
    FOR_EACH_NAME (found, names) {
        const char *owner = after_prefix(found, OWNER_PREFIX);
        if (owner)
            owner_parse(owner, status);
        else if (name_for_guest(found))
            status->flags |= HOST_HAS_ATTRIBUTES;
    }
    names_free(&names);
}

static int owner_read_in_parent(int parent, struct host_status *status)
{
    char owner[32] = "";
    int size = outcome(getxattr(proc_path_of(parent, "").text, name_in_parent(status).text, owner,
                                sizeof owner - 1));
    if (size > 0)
        owner_parse(owner, status);
    return size;
}

void attributes_read_in_parent(const struct folder *folder, int parent, struct host_status *status)
{
    if (owner_read_in_parent(parent, status) != UV_EACCES)
        return;
    struct grant grant = grant_begin(folder, parent, "");
    owner_read_in_parent(parent, status);
    grant_end(grant);
}

static int owner_write_in_parent(int parent, const struct host_status *status, const char *owner)
{
    struct proc_path path = proc_path_of(parent, "");
    bool is_full = listxattr(path.text, NULL, 0) > PARENT_NAMES_MAX;
    return outcome(setxattr(path.text, name_in_parent(status).text, owner, strlen(owner),
                            is_full ? XATTR_REPLACE : 0));
}

/* The new note comes before the old one goes, so the file is never without an owner. */
static int owner_write_in_file(int file, const struct host_status *status, const char *owner)
{
    struct proc_path path = proc_path_of(file, "");
    struct attribute_name note;
    snprintf(note.text, sizeof note.text, OWNER_PREFIX "%s", owner);
    int failure = outcome(setxattr(path.text, note.text, "", 0, 0));
    if (failure || !(status->flags & HOST_HAS_OWNER))
        return failure;
    struct attribute_names names;
    names_read(&names, file, "");
    FOR_EACH_NAME (found, names) {
        if (after_prefix(found, OWNER_PREFIX) && strcmp(found, note.text) != 0)
            removexattr(path.text, found);
    }
    names_free(&names);
    return 0;
}

int owner_write(const struct folder *folder, int file, const struct host_status *status,
                struct host_owner owner)
{
    char text[32];
    snprintf(text, sizeof text, "%" PRIu32 ".%" PRIu32, owner.user, owner.group);
    __auto_type write =
        status_takes_attributes(status) ? owner_write_in_file : owner_write_in_parent;
    int failure = write(file, status, text);
    if (failure != UV_EACCES)
        return failure;
    struct grant grant = grant_begin(folder, file, "");
    failure = write(file, status, text);
    grant_end(grant);
    return failure;
}

void owner_remove_from_parent(int parent, const struct host_status *status)
{
    removexattr(proc_path_of(parent, "").text, name_in_parent(status).text);
}

static int attributes_list(int file, const struct folder_call *call)
{
    struct attribute_names names;
    size_t used = 0;
    names_read(&names, file, "");
    FOR_EACH_NAME (found, names) {
        const char *shown = name_for_guest(found);
        size_t size = shown ? strlen(shown) + 1 : 0;
        if (shown && used + size <= call->answer_size)
            memcpy((char *)call->answer + used, shown, size);
        used += size;
    }
    names_free(&names);
    return used <= call->answer_size ? (int)used : UV_ERANGE;
}

int attributes_perform(int file, const struct host_status *status, const struct folder_call *call)
{
    uint32_t verb = call->request.verb, flags = call->request.flags;
    if (verb == FOLDER_LIST_ATTRIBUTES)
        return attributes_list(file, call);
    struct proc_path path = proc_path_of(file, "");
    struct attribute_name name;
    int failure = name_for_host(call->name, &name);
    if (failure)
        return failure == UV_EPERM && verb == FOLDER_GET_ATTRIBUTE ? HOST_ENODATA : failure;
    if (!status_takes_attributes(status))
        return verb == FOLDER_SET_ATTRIBUTE ? UV_ENOTSUP : HOST_ENODATA;
    if (verb == FOLDER_REMOVE_ATTRIBUTE)
        return outcome(removexattr(path.text, name.text));
    if (verb == FOLDER_SET_ATTRIBUTE)
        return outcome(setxattr(path.text, name.text, call->data, call->data_size,
                                (flags & FOLDER_EXCLUSIVE ? XATTR_CREATE : 0) |
                                    (flags & FOLDER_REPLACE ? XATTR_REPLACE : 0)));
    int size = outcome(getxattr(path.text, name.text, call->answer, call->answer_size));
    return size > (int)call->answer_size ? UV_ERANGE : size;
}
