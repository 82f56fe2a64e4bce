#include "host/local.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "host/channel.h"
#include "host/state_folder.h"

struct acceptor {
    struct host_local_calls calls;
    struct host_listener *listener;
};

static void accept_connections(void *argument)
{
    const struct acceptor *acceptor = argument;
    for (uv_file connection; (connection = host_channel_accept(acceptor->listener)) >= 0;)
        acceptor->calls.adopt(acceptor->calls.context, connection);
}

static bool acceptor_start(struct acceptor *acceptor, const char *socket, struct error *error)
{
    acceptor->listener = host_channel_listen(socket, error);
    if (!acceptor->listener)
        return false;
    /* The user may have chosen a folder that others can enter. */
    if (!file_check(chmod(socket, 0600) < 0 ? -errno : 0, "protect", socket, error))
        return false;
    uv_thread_t thread;
    int result = uv_thread_create(&thread, accept_connections, acceptor);
    return file_check(result, "serve", socket, error);
}

bool host_local_serve(const char *state_folder, const struct host_local_calls *calls,
                      struct error *error)
{
    struct acceptor *acceptor = malloc(sizeof *acceptor);
    if (!acceptor)
        return error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
    *acceptor = (struct acceptor){.calls = *calls};
    if (acceptor_start(acceptor, path_join(state_folder, BERTH_SOCKET_NAME).text, error))
        return true;
    free(acceptor);
    return false;
}

bool host_local_find(const char *state_folder, struct host_local_address *address,
                     struct error *error)
{
    *address = (struct host_local_address){0};
    uv_file probe = host_channel_connect(path_join(state_folder, BERTH_SOCKET_NAME).text, error);
    file_close(probe);
    if (probe < 0 && file_exists(path_join(state_folder, BERTH_MANAGED_NAME).text))
        error_set(error, ERR_NO_SERVICE,
                  "the service is not running; see `systemctl status berthd`");
    return probe >= 0;
}
