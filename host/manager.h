/* berthd under Windows' service manager. systemd needs none of this: it runs the plain command. */
#pragma once

#include "common/error.h"

#define HOST_MANAGER_ROLE "--service"

/* `words` follow the role. With none it runs `serve` for the manager; "install" and "remove" do the
 * installer's work. Returns the exit code. */
int host_manager_main(char **words, int (*serve)(char **flags));

/* They come on another thread, and may block. */
struct host_manager_calls {
    void *context;
    void (*save)(void *context); /* the host is shutting down; `stop` follows */
    void (*stop)(void *context);
};

/* Both do nothing unless the manager started this process. */
void host_manager_report_ready(const struct host_manager_calls *calls);
void host_manager_report_end(int exit_code);
