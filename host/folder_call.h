/* What each platform supplies for host/folder.h. The rest, in folder_call.c, checks calls and
 * carries them between a worker and the file proxy, the process that works in the folder for it.
 * A worker and its proxies run the same program, so this protocol has no versions. */
#pragma once

#include "host/folder.h"

/* The call has been checked: its texts are not NULL, its names are single names, its mode makes no
 * device or set-ID file, and the answer has room for its statuses. `folder` is no proxy. With
 * `read_only`, not even a mode may be changed for a moment. */
int folder_perform(uv_file folder, bool read_only, struct folder_call *call);

bool folder_is_proxy(uv_file folder);

enum { FOLDER_MESSAGE_PARTS = 6 };

/* A message is its parts in one piece, and a copy of `file` unless that is -1. */
bool folder_message_send(uv_file connection, const uv_buf_t *parts, unsigned count, uv_file file);

/* Returns the size of the next message, or -1 once the other side has gone. `file` is set to the
 * one that came with it, or to -1. */
int folder_message_receive(uv_file connection, const uv_buf_t *parts, unsigned count,
                           uv_file *file);

/* The proxy's loop. It returns false when the worker has gone. It returns true when FOLDER_ROOT has
 * failed with UV_EAGAIN, by which a platform says that another folder has taken the path: the
 * worker then asks again, and whoever serves the new folder answers. */
bool folder_serve(uv_file connection, uv_file folder, bool read_only);
