/* Files below a shared folder, and nowhere else.
 *
 * A call names its subject by a path from the folder, with "/" between the names and "." for the
 * folder itself. It also gives the id of the file that it expects there, and fails with HOST_ESTALE
 * rather than act on another. No symbolic link is ever followed, and nothing stays open between
 * calls. Modes are POSIX's, and never stand in the way of a call on a file of the service's user.
 */
#pragma once

#include <uv.h>

#include "common/error.h"

/* Errors are libuv's, or Linux's own numbers negated. libuv lacks these. */
enum { HOST_ENOLCK = -37, HOST_ENODATA = -61, HOST_ESTALE = -116 };

enum {
    FOLDER_NAME_MAX = 255,
    FOLDER_PATH_MAX = 32768, /* with its terminator */
    FOLDER_DATA_MAX = 65536, /* of a call's data, and of its answer */
};

enum {
    HOST_TYPE_MASK = 0170000,
    HOST_TYPE_FIFO = 0010000,
    HOST_TYPE_FOLDER = 0040000,
    HOST_TYPE_FILE = 0100000,
    HOST_TYPE_LINK = 0120000,
    HOST_TYPE_SOCKET = 0140000,
};

/* Tells a file from all others below one folder, past and present, also after the host reboots.
 * The stamp is never 0. In a call, a stamp of 0 stands for whichever file has the path. */
struct host_file_id {
    uint64_t inode, stamp;
};

struct host_time {
    int64_t seconds, nanoseconds;
};

/* As a guest numbers them. The host only keeps a note of them with the file. */
struct host_owner {
    uint32_t user, group;
};

enum {
    HOST_HAS_OWNER = 1 << 0,
    HOST_HAS_ATTRIBUTES = 1 << 1, /* it may have extended attributes that a guest can see */
};

struct host_status {
    struct host_file_id id;
    uint64_t device, size, blocks; /* of 512 bytes; a link's size is that of its target's text */
    struct host_time accessed, modified, changed;
    struct host_owner owner;
    uint32_t mode, links, flags;
    int32_t error; /* in the answers that have several */
};

/* Unless a verb says otherwise, it answers with its file's status after the call. */
enum folder_verb {
    /* The shared folder. If another has taken its path, that one is served from now on. */
    FOLDER_ROOT,
    FOLDER_STATUS,
    /* `data` is names in the subject, each with a terminator. The answer has a status for each. */
    FOLDER_LOOK_UP,
    /* `name`, opened just enough to be the subject of later calls and of host_file_status(). */
    FOLDER_PIN,
    FOLDER_SPACE,           /* the answer is a uv_statfs_t */
    FOLDER_READ_LINK,       /* the answer has no terminator */
    FOLDER_GET_ATTRIBUTE,   /* `name` is as a guest spells it, such as "user.colour" */
    FOLDER_LIST_ATTRIBUTES, /* the answer is names, each with a terminator */
    /* A regular file, or a folder for host_file_list(). Each opening has locks of its own. */
    FOLDER_OPEN,

    /* The rest change something. Where the host cannot keep a note of an owner, they still succeed,
     * and the status lacks HOST_HAS_OWNER. */

    /* Opens the regular file `name`, which is made with `mode` and `owner` if it is missing. With
     * an empty name it makes a file that has none, for FOLDER_LINK. */
    FOLDER_CREATE,
    /* `name`, with `mode` and `owner`: a folder, file, FIFO, socket, or link to the text in `data`,
     * which has a terminator. */
    FOLDER_MAKE,
    FOLDER_LINK,   /* the subject also becomes `name` in the other folder */
    FOLDER_REMOVE, /* `name`; the answer is its status before */
    /* `name` becomes `data`, which has a terminator, in the other folder. The answer is the
     * statuses before of both names; the second may have an error. */
    FOLDER_RENAME,
    FOLDER_CHANGE,        /* what the FOLDER_SET_ flags name */
    FOLDER_SET_ATTRIBUTE, /* `name` to `data`; no answer */
    FOLDER_REMOVE_ATTRIBUTE,
    FOLDER_VERB_COUNT
};

enum {
    FOLDER_BY_FILE = 1 << 0, /* the subject is `file`, which may have lost its name */
    FOLDER_READ = 1 << 1,
    FOLDER_WRITE = 1 << 2,
    FOLDER_TRUNCATE = 1 << 3,
    FOLDER_EXCLUSIVE = 1 << 4, /* the new name or attribute must not exist */
    FOLDER_REPLACE = 1 << 5,   /* the attribute must exist */
    FOLDER_EXCHANGE = 1 << 6,
    FOLDER_OF_FOLDER = 1 << 7, /* what is removed must be a folder, and otherwise must not */
    FOLDER_SET_MODE = 1 << 8,
    FOLDER_SET_OWNER = 1 << 9,
    FOLDER_SET_ACCESSED = 1 << 10,
    FOLDER_SET_MODIFIED = 1 << 11,
    FOLDER_KEEP_SET_GROUP = 1 << 12, /* a new mode leaves that bit to a folder that has it */
};

#define HOST_TIME_NOW ((struct host_time){0, -1})

struct folder_call {
    struct folder_request {
        uint32_t verb, flags, mode, unused;
        struct host_owner owner;
        struct host_time accessed, modified;
        struct host_file_id id, other_id;
    } request;
    const char *path, *other_path, *name; /* NULL is the same as empty */
    uv_file file;                         /* from an earlier call in this folder */
    const void *data;
    size_t data_size;
    void *answer;
    size_t answer_size; /* its room: UV_ERANGE if that is too little */
    uv_file opened;     /* the result of the verbs that open, which the caller closes; else -1 */
};

/* -1 on failure. The result can be sent over a channel, and is closed like a file. */
uv_file host_folder_open(const char *path, struct error *error);

/* Where that folder is now, as path_resolve() would spell it; empty on failure. */
struct path host_folder_locate(uv_file folder);

/* Returns the size of the answer, or an error. `folder` may also be a proxy from
 * host_folder_proxy(), for one thread at a time. */
int host_folder_call(uv_file folder, struct folder_call *call);

/* Fails unless it is one name, and neither "." nor "..". */
int host_name_check(const char *name);

static inline bool host_file_id_equal(struct host_file_id one, struct host_file_id other)
{
    return one.inode == other.inode && one.stamp == other.stamp;
}
