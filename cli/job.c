/* One command in a VM of its own, which is gone afterwards however this process ends. */
#include <signal.h>
#include <string.h>

#include "cli/command.h"
#include "common/text.h"

/* If this process is killed outright, the VM's time to live runs out. */
enum { LEASE_S = 120, RENEWAL_MS = 30000 };

static const int watched_signals[] = {SIGINT, SIGTERM, SIGHUP};
enum { SIGNAL_COUNT = sizeof watched_signals / sizeof *watched_signals };

/* A thread that renews the lease, and answers signals while the main one waits for the boot. */
struct keeper {
    struct path vm;
    struct client client;
    uv_thread_t thread;
    uv_loop_t loop;
    uv_signal_t signals[SIGNAL_COUNT];
    uv_timer_t renewal;
    uv_async_t finish;
    _Atomic bool is_booted; /* from then on, signals are the command's */
    _Atomic int signal;
};

static bool call_discarding(struct client *client, const char *method, struct path path,
                            json_t *query, json_t *body, struct error *error)
{
    json_t *reply = client_call(client, &(struct call){method, path, query, .body = body}, error);
    json_decref(query);
    json_decref(body);
    json_decref(reply);
    return reply;
}

static bool vm_remove(struct client *client, struct path vm, struct error *error)
{
    return call_discarding(client, "DELETE", vm, json_pack("{sb}", "force", true), NULL, error) ||
           error->code == ERR_VM_NOT_FOUND;
}

/* Removing the VM ends whichever call the main thread is in. */
static void on_signal(uv_signal_t *handle, int number)
{
    struct keeper *keeper = handle->loop->data;
    if (keeper->is_booted)
        return;
    keeper->signal = number;
    vm_remove(&keeper->client, keeper->vm, &(struct error){0});
}

static void on_renewal(uv_timer_t *timer)
{
    struct keeper *keeper = timer->loop->data;
    call_discarding(&keeper->client, "PATCH", keeper->vm, NULL, json_pack("{si}", "ttl", LEASE_S),
                    &(struct error){0});
}

static void on_finish(uv_async_t *finish)
{
    uv_stop(finish->loop);
}

static void keeper_thread(void *argument)
{
    uv_run(&((struct keeper *)argument)->loop, UV_RUN_DEFAULT);
}

static bool keeper_start(struct keeper *keeper, bool renews, struct error *error)
{
    if (!client_open(&keeper->client, error))
        return false;
    if (uv_loop_init(&keeper->loop) != 0 ||
        uv_async_init(&keeper->loop, &keeper->finish, on_finish) != 0)
        return error_set(error, ERR_OUT_OF_RESOURCES, "cannot start an event loop");
    keeper->loop.data = keeper;
    for (unsigned i = 0; i < SIGNAL_COUNT; i++) {
        uv_signal_init(&keeper->loop, &keeper->signals[i]);
        uv_signal_start(&keeper->signals[i], on_signal, watched_signals[i]);
    }
    uv_timer_init(&keeper->loop, &keeper->renewal);
    if (renews)
        uv_timer_start(&keeper->renewal, on_renewal, RENEWAL_MS, RENEWAL_MS);
    return uv_thread_create(&keeper->thread, keeper_thread, keeper) == 0 ||
           error_set(error, ERR_OUT_OF_RESOURCES, "cannot start a thread");
}

static bool vm_start(struct client *client, const char *name, json_t *body, struct error *error)
{
    struct call call = {"POST", client_path("vms", name, "start"), .body = body};
    json_t *vm = client_call(client, &call, error);
    json_decref(body);
    fallbacks_warn(vm);
    json_decref(vm);
    return vm;
}

static bool vm_boot(struct invocation *invocation, struct keeper *keeper, const char *name,
                    bool is_warm, struct error *error)
{
    struct client *client = invocation->client;
    json_t *timeout = json_object_get(invocation->options, "timeout");
    return call_discarding(client, "POST", path_of("/v1/vms"), NULL,
                           json_incref(invocation->settings), error) &&
           !keeper->signal &&
           vm_start(client, name, json_pack("{sb sO*}", "warm", is_warm, "timeout", timeout),
                    error) &&
           call_discarding(client, "GET", client_path("vms", name, "wait"),
                           json_pack("{sO*}", "timeout", timeout), NULL, error);
}

bool job_run(struct invocation *invocation, job_finisher *finish, struct error *error)
{
    /* Its signal handlers stay until the process ends, so that none cuts the removal short. */
    static struct keeper keeper;
    json_t *settings = invocation->settings;
    invocation->exit_code = EXIT_NOT_RUN;

    unsigned long long number = uv_hrtime();
    uv_random(NULL, NULL, &number, sizeof number, 0, NULL);
    json_object_set_new(settings, "name", json_sprintf("run-%012llx", number >> 16));
    const char *name = text_member(settings, "name", "");
    keeper.vm = client_path("vms", name, NULL);
    bool renews = !json_object_get(settings, "ttl");
    if (renews)
        json_object_set_new(settings, "ttl", json_integer(LEASE_S));
    if (!keeper_start(&keeper, renews, error))
        return false;

    /* What is kept of a VM afterwards should not come from the middle of another's boot. */
    bool is_warm = !finish && !json_object_get(invocation->options, "cold");
    bool ok = vm_boot(invocation, &keeper, name, is_warm, error);
    keeper.is_booted = true;
    if (keeper.signal)
        invocation->exit_code = EXIT_SIGNAL_BASE + keeper.signal;
    ok = keeper.signal || (ok && exec_in_vm(invocation, name, error));
    if (ok && finish && !keeper.signal && !(ok = finish(invocation, name, error)))
        invocation->exit_code = 1;

    uv_async_send(&keeper.finish);
    uv_thread_join(&keeper.thread);
    client_close(&keeper.client);
    return vm_remove(invocation->client, keeper.vm, ok ? error : &(struct error){0}) && ok;
}
