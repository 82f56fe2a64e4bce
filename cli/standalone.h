/* `berth run --standalone`: a service of this command's own, which ends with it. */
#pragma once

#include "cli/command.h"

struct standalone {
    uv_loop_t loop;
    uv_process_t service;
    uv_file lifeline; /* the service's standard input; it ends when this is closed */
};

/* Starts the service and points the invocation's client at it. After a success, call
 * standalone_end(). */
bool standalone_begin(struct standalone *standalone, struct invocation *invocation,
                      struct error *error);

/* Waits until the service and its workers have gone. */
void standalone_end(struct standalone *standalone, const struct client *client);

/* Gives the VM the size that the task's limits leave room for, where no flag has given one. */
void standalone_choose_size(json_t *settings);
