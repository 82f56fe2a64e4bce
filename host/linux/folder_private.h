/* What the parts of host/folder.h share on Linux. Files are mostly O_PATH descriptors. */
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "host/folder_call.h"

struct folder {
    int root;
    uint64_t device;
    bool read_only;
};

static inline int outcome(long result)
{
    return result < 0 ? -errno : (int)result;
}

static inline int descriptor_copy(int file)
{
    return outcome(fcntl(file, F_DUPFD_CLOEXEC, 0));
}

/* For the calls that take no O_PATH descriptor: a path to `file` itself, even if it is a link, or
 * to `name` in it unless that is empty. */
struct proc_path {
    char text[32 + FOLDER_NAME_MAX];
};

struct proc_path proc_path_of(int file, const char *name);

/* folder_path.c */

int folder_name_open(const struct folder *folder, int parent, const char *name);
int folder_path_open(const struct folder *folder, const char *path);
int folder_path_open_parent(const struct folder *folder, const char *path);

/* Whether an open file is below the folder, or was when it lost its last name. */
bool folder_holds(const struct folder *folder, int file);

/* Permissions that a file's owner gets for one call, as modes must not stop a guest's root. */
struct grant {
    int file; /* -1 if nothing was added */
    mode_t mode;
};

struct grant grant_begin(const struct folder *folder, int parent, const char *name);
void grant_end(struct grant grant);

/* folder_status.c; `name` is in `file`, or empty for the file itself. */

int status_read_basic(int file, const char *name, struct host_status *status);
int status_read_id(const struct folder *folder, int file, const char *name,
                   struct host_status *status); /* the same with the id */

/* folder_attributes.c. Linux has no attributes for links, FIFOs and sockets, so their owners are
 * noted with the folder that holds them. */

bool status_takes_attributes(const struct host_status *status);

/* These add the owner and the flags to a status. */
void attributes_read(int file, const char *name, struct host_status *status);
void attributes_read_in_parent(const struct folder *folder, int parent, struct host_status *status);

/* `file` is the parent if the file in `status` takes no attributes. */
int owner_write(const struct folder *folder, int file, const struct host_status *status,
                struct host_owner owner);
void owner_remove_from_parent(int parent, const struct host_status *status);

/* The four verbs for a guest's own attributes. */
int attributes_perform(int file, const struct host_status *status, const struct folder_call *call);

/* file_proxy.c: whether this is a proxy, and another folder than `served` now has its path. */
bool file_proxy_is_superseded(const struct stat *served);
