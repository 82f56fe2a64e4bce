#include "host/bell.h"

#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

struct host_bell {
    uv_poll_t poll;
    int file;
    void (*rung)(void *context);
    void *context;
};

static void on_readable(uv_poll_t *poll, int status, int events)
{
    (void)status;
    (void)events;
    struct host_bell *bell = poll->data;
    eventfd_t count;
    if (eventfd_read(bell->file, &count) == 0)
        bell->rung(bell->context);
}

static void on_closed(uv_handle_t *handle)
{
    struct host_bell *bell = handle->data;
    close(bell->file);
    free(bell);
}

struct host_bell *host_bell_create(uv_loop_t *loop, void (*rung)(void *context), void *context)
{
    int file = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (file < 0)
        return NULL;
    struct host_bell *bell = calloc(1, sizeof *bell);
    if (!bell || uv_poll_init(loop, &bell->poll, file) != 0) {
        close(file);
        free(bell);
        return NULL;
    }
    bell->poll.data = bell;
    bell->file = file;
    bell->rung = rung;
    bell->context = context;
    uv_poll_start(&bell->poll, UV_READABLE, on_readable);
    return bell;
}

void host_bell_destroy(struct host_bell *bell)
{
    uv_close((uv_handle_t *)&bell->poll, on_closed);
}

uv_file host_bell_file(const struct host_bell *bell)
{
    return bell->file;
}
