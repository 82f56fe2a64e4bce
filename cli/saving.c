/* Shows on a terminal how far a VM's memory has been written, while a call waits for that. */
#include "cli/command.h"

enum { PERIOD_MS = 500 };

struct watcher {
    struct path stats;
    uv_mutex_t lock;
    uv_cond_t ended;
    bool has_ended;
};

static bool period_passes(struct watcher *watcher)
{
    uv_mutex_lock(&watcher->lock);
    if (!watcher->has_ended)
        (void)uv_cond_timedwait(&watcher->ended, &watcher->lock, PERIOD_MS * UINT64_C(1000000));
    bool goes_on = !watcher->has_ended;
    uv_mutex_unlock(&watcher->lock);
    return goes_on;
}

static void watch(void *argument)
{
    struct watcher *watcher = argument;
    struct client client = {0};
    struct error ignored;
    bool is_shown = false;
    if (!period_passes(watcher) || !client_open(&client, &ignored))
        return;
    do {
        json_t *stats =
            client_call(&client, &(struct call){"GET", .path = watcher->stats}, &ignored);
        json_int_t done, total;
        if (json_unpack(stats, "{s{sI sI}}", "saving", "done", &done, "total", &total) == 0) {
            fprintf(stderr, "\r\033[KWriting memory %s of %s", size_text(done).text,
                    size_text(total).text);
            is_shown = true;
        }
        json_decref(stats);
    } while (period_passes(watcher));
    fputs(is_shown ? "\r\033[K" : "", stderr);
    client_close(&client);
}

json_t *invocation_call_saving(struct invocation *invocation, const char *action, json_t *body,
                               struct error *error)
{
    struct watcher watcher = {.stats = client_path("vms", invocation->operands[0], "stats")};
    uv_thread_t thread;
    uv_mutex_init(&watcher.lock);
    uv_cond_init(&watcher.ended);
    bool is_watched =
        uv_guess_handle(2) == UV_TTY && uv_thread_create(&thread, watch, &watcher) == 0;
    json_t *reply = invocation_call_vm(invocation, "POST", action, NULL, body, error);
    uv_mutex_lock(&watcher.lock);
    watcher.has_ended = true;
    uv_cond_signal(&watcher.ended);
    uv_mutex_unlock(&watcher.lock);
    if (is_watched)
        uv_thread_join(&thread);
    uv_cond_destroy(&watcher.ended);
    uv_mutex_destroy(&watcher.lock);
    return reply;
}

bool invocation_post_saving(struct invocation *invocation, const char *action, json_t *body,
                            struct error *error)
{
    return invocation_finish(invocation, invocation_call_saving(invocation, action, body, error));
}

bool run_save(struct invocation *invocation, struct error *error)
{
    return invocation_post_saving(invocation, "save", invocation->options, error);
}
