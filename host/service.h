/* What the service and its command line need from the system. */
#pragma once

#include "host/files.h"

#define BERTH_SOCKET_NAME "berth.sock"
#define BERTH_MANAGED_NAME "managed" /* marks the state folder of the package's service */

enum { BERTHD_EXIT_ALREADY_RUNNING = 3 };

/* BERTH_STATE, or the user's own place for such data. Absolute; it may not exist yet. */
bool host_state_folder(struct path *folder, struct error *error);

/* Makes it if it is missing, for its owner alone. On Windows, workers are kept out of it too. */
bool host_state_folder_create(const char *folder, struct error *error);

/* Makes the standard streams carry bytes as they are, and a console take them for UTF-8. */
void host_streams_prepare(void);

/* That too; a broken pipe or a size limit becomes a failed write, and the limit on open files is
 * lifted. */
void host_process_prepare(void);

/* Keeps the files that this process inherited, standard streams apart, from its children. */
void host_process_seal_files(void);

/* False if another holder conflicts. The lock lasts until every copy of `file` is closed. */
bool host_file_lock(uv_file file, bool exclusive);

/* A path to a file in the open folder that is short enough for a socket's address. */
struct path host_short_path(uv_file folder, const char *name);

/* Passes every key on as a terminal would send it, until uv_tty_reset_mode() or the exit. */
void host_terminal_make_raw(uv_tty_t *terminal);

/* The first end is for polling, and the second blocks. Returns libuv's status. */
int host_socket_pair(uv_os_sock_t pair[2]);

/* Whether the other end has gone. Reads nothing. */
bool host_socket_has_hung_up(uv_os_sock_t socket);

/* The other end reads what was sent and then an end, and can still answer. */
void host_socket_finish_sending(uv_os_sock_t socket);
