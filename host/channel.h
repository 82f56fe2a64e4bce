/* Local, blocking connections that can carry open files: Unix sockets or named pipes. */
#pragma once

#include <uv.h>

#include "common/error.h"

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
 * only once another thread has called host_channel_interrupt(). Connecting fails with
 * ERR_NO_LISTENER only if it is certain that nothing listens. */
uv_file host_channel_accept(struct host_listener *listener);
uv_file host_channel_connect(const char *path, struct error *error);
void host_channel_interrupt(struct host_listener *listener);

/* The id of the process that listens at the other end, as the system reports it; or 0. */
int host_channel_peer(uv_file connection);

struct host_activity {
    uint64_t cpu_ns; /* used by all of its threads so far */
    bool is_stopped; /* by a signal or a debugger; Windows does not tell */
};

/* Tells a peer that is working from one that hangs. False if the host does not say. */
bool host_process_activity(int pid, struct host_activity *activity);

/* Takes over a connected stream socket, as a connection that carries no files and that does not
 * suit uv_pipe_open(). */
uv_file host_channel_from_socket(uv_os_sock_t socket);

/* Sends all of `data`, and copies of `files` unless that is NULL. Where files might come, each
 * read is of four bytes or more that are not all 0xff. */
bool host_channel_send(uv_file connection, const void *data, size_t size,
                       const struct host_files *files, struct error *error);

/* Receives exactly `size` bytes and appends the files that came with them to `files`, if given.
 * A timeout of 0 waits for ever; one that runs out fails with ERR_CHANNEL_SILENT. */
bool host_channel_receive(uv_file connection, void *data, size_t size, struct host_files *files,
                          unsigned timeout_ms, struct error *error);

/* Whatever comes next: its size, 0 at the end, or -1. file_read() does not suit a connection. */
int64_t host_channel_read(uv_file connection, void *data, size_t size);

/* The other end reads what was sent and then an end. A socket can still bring an answer; a named
 * pipe waits until all is read, and is over. */
void host_channel_finish_sending(uv_file connection);

void host_files_close(struct host_files *files);

/* Does nothing unless `from` has the file and `to` has room. */
void host_files_move(struct host_files *from, struct host_files *to, uv_file file);

/* Makes a write to a closed connection fail instead of ending the process. */
void host_channel_ignore_hang_ups(void);
