/* Local, blocking connections that can carry open files: Unix sockets or named pipes. */
#pragma once

#include <uv.h>

#include "host/error.h"

enum { HOST_MAX_FILES = 250 };

struct host_files {
    unsigned count;
    uv_file files[HOST_MAX_FILES];
};

struct host_listener;

/* `path` may be of any length, in a folder that only its owner can enter. A stale socket is
 * replaced. Closing leaves the name behind. */
struct host_listener *host_channel_listen(const char *path, struct error *error);
void host_channel_unlisten(struct host_listener *listener);

/* Both return a connection that suits uv_pipe_open() and uv_fs_close(), or -1. Accepting fails
 * only once another thread has called host_channel_interrupt(). */
uv_file host_channel_accept(struct host_listener *listener);
uv_file host_channel_connect(const char *path, struct error *error);
void host_channel_interrupt(struct host_listener *listener);

/* Sends all of `data`, and copies of `files` unless that is NULL. */
bool host_channel_send(uv_file connection, const void *data, size_t size,
                       const struct host_files *files, struct error *error);

/* Receives exactly `size` bytes and appends the files that came with them to `files`, if given.
 * A timeout of 0 waits for ever; one that runs out has the code "channel_silent". */
bool host_channel_receive(uv_file connection, void *data, size_t size, struct host_files *files,
                          unsigned timeout_ms, struct error *error);

void host_files_close(struct host_files *files);

/* Makes a write to a closed connection fail instead of ending the process. */
void host_channel_ignore_hang_ups(void);
