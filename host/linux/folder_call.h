/* One call of host/folder.h, in a form that can be sent to the process that proxies a folder. */
#pragma once

#include <limits.h>

#include "host/folder.h"

/* A worker may be of another release than its proxy, so these numbers and layouts stay. */
enum folder_verb {
    FOLDER_STAT,
    FOLDER_SPACE,
    FOLDER_READ_SYMLINK,
    FOLDER_OPEN_FOLDER,
    FOLDER_OPEN,
    FOLDER_MAKE, /* this and those after it change something */
    FOLDER_MAKE_SYMLINK,
    FOLDER_REMOVE,
    FOLDER_RENAME,
    FOLDER_LINK,
    FOLDER_SET_MODE,
    FOLDER_SET_TIMES,
};

struct folder_call {
    struct folder_request {
        uint32_t verb, flags, mode, unused;
        struct timespec times[2];
    } request;
    const char *path, *other; /* the second is a new name or a link's target */
    int other_folder;
    void *answer;
    size_t answer_size;
};

/* Both return what the call does: for the verbs that open, a file. */
int folder_perform(int folder, const struct folder_call *call);
int folder_call_proxy(int proxy, const struct folder_call *call);
