/* A VM for one piece of work, which is gone afterwards however this process ends. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "cli/command.h"
#include "cli/run_cleanup.h"
#include "common/streams/agent_client.h"
#include "common/text.h"
#include "common/units.h"
#include "host/terminal.h"

/* If this process is killed outright, the VM's time to live runs out. */
enum { LEASE_S = 120, RENEWAL_MS = 30000, RETRY_MS = 1000 };

enum { BOOT_TIMEOUT_S = 15 * 60, PAUSE_POLL_MS = 200 };

static const int watched_signals[] = {SIGINT, SIGTERM, SIGHUP, HOST_BREAK_SIGNAL};
enum { SIGNAL_COUNT = sizeof watched_signals / sizeof *watched_signals };

/* A thread that renews the lease, and answers signals while the main one waits for the boot. */
struct keeper {
    struct run_vm vm;
    struct client client;
    uv_thread_t thread;
    uv_loop_t loop;
    uv_signal_t signals[SIGNAL_COUNT];
    uv_timer_t renewal;
    uv_async_t finish;
    _Atomic bool is_created; /* until then, a VM of that name may be somebody else's */
    _Atomic bool is_pulling; /* exiting is enough to cancel a pull */
    _Atomic bool is_booted;  /* from then on, signals are the command's */
    _Atomic int signal;
};

/* Removing the VM ends whichever call the main thread is in. */
static void on_signal(uv_signal_t *handle, int number)
{
    struct keeper *keeper = handle->loop->data;
    if (keeper->is_booted)
        return;
    if (keeper->is_pulling)
        _Exit(EXIT_SIGNAL_BASE + number);
    keeper->signal = number;
    /* The main thread cleans up too, and reports what fails. */
    if (keeper->is_created)
        run_vm_remove(&keeper->client, &keeper->vm, &(struct error){0});
}

static void on_renewal(uv_timer_t *timer)
{
    struct keeper *keeper = timer->loop->data;
    if (!keeper->is_created)
        return;
    /* A failure is only retried. If the lease runs out, the command's own error reports that. */
    if (!call_discarding(&keeper->client, "PATCH", client_path("vms", keeper->vm.name, NULL), NULL,
                         json_pack("{si}", "ttl", LEASE_S), &(struct error){0}))
        uv_timer_start(timer, on_renewal, RETRY_MS, RENEWAL_MS);
}

static void on_finish(uv_async_t *finish)
{
    uv_stop(finish->loop);
}

static void keeper_thread(void *argument)
{
    uv_run(&((struct keeper *)argument)->loop, UV_RUN_DEFAULT);
}

static bool keeper_start(struct keeper *keeper, struct error *error)
{
    if (uv_loop_init(&keeper->loop) != 0 ||
        uv_async_init(&keeper->loop, &keeper->finish, on_finish) != 0)
        return error_set(error, ERR_OUT_OF_RESOURCES, "cannot start an event loop");
    keeper->loop.data = keeper;
    keeper->client.only_connects = true;
    for (unsigned i = 0; i < SIGNAL_COUNT; i++) {
        uv_signal_init(&keeper->loop, &keeper->signals[i]);
        uv_signal_start(&keeper->signals[i], on_signal, watched_signals[i]);
    }
    uv_timer_init(&keeper->loop, &keeper->renewal);
    if (keeper->vm.has_lease)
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
    /* A retried call may find the VM started. In any other wrong state, the wait that follows
     * fails. */
    return vm || error->code == ERR_WRONG_STATE;
}

/* There is no default timeout with user data, which may run for any length of time. Without it, a
 * guest that takes BOOT_TIMEOUT_S has hung or has no agent. */
static json_t *boot_timeout(const struct invocation *invocation)
{
    json_t *timeout = json_object_get(invocation->options, "timeout");
    if (timeout || json_object_get(invocation->settings, "user_data_base64"))
        return json_incref(timeout);
    return json_integer(BOOT_TIMEOUT_S);
}

/* Whether a user has paused the VM, or has just resumed it. */
static bool was_paused_by_user(struct client *client, const char *name)
{
    struct call call = {"GET", .path = client_path("vms", name, NULL)};
    json_t *vm = client_call(client, &call, &(struct error){0}); /* the caller has an error */
    const char *reason = text_member(json_object_get(vm, "reason"), "code", "");
    bool result = !strcmp(reason, "requested") || !strcmp(text_member(vm, "state", ""), "running");
    json_decref(vm);
    return result;
}

/* The service waits through a pause, but refuses to begin a wait during one. */
static bool vm_await_ready(struct client *client, const char *name, json_t *timeout,
                           struct error *error)
{
    int64_t timeout_s = json_integer_value(timeout);
    if (json_is_string(timeout) && !duration_parse(json_string_value(timeout), &timeout_s))
        timeout_s = 0; /* the service has refused it already */
    uint64_t start = uv_hrtime();
    while (!call_discarding(client, "GET", client_path("vms", name, "wait"),
                            json_pack("{sO*}", "timeout", timeout), NULL, error)) {
        bool is_late = timeout_s && (uv_hrtime() - start) / 1000000000 >= (uint64_t)timeout_s;
        if (error->code != ERR_WRONG_STATE || is_late || !was_paused_by_user(client, name))
            return false;
        uv_sleep(PAUSE_POLL_MS);
    }
    return true;
}

static json_t *vm_make(struct invocation *invocation, struct keeper *keeper, const char *key,
                       struct error *error)
{
    struct call call = {"POST", path_of("/v1/vms"), .body = invocation->settings};
    if (!json_object_get(call.body, "source")) {
        call.idempotency_key = key;
        return client_call(invocation->client, &call, error);
    }
    call.path = path_of("/v1/registry/pull");
    keeper->is_pulling = true;
    json_t *vm = client_call_with_progress(invocation->client, &call, error);
    keeper->is_pulling = false;
    return vm;
}

static bool vm_boot(struct invocation *invocation, struct keeper *keeper, const char *key,
                    struct error *error)
{
    struct client *client = invocation->client;
    const char *name = keeper->vm.name;
    client->retries = true;
    json_t *vm = vm_make(invocation, keeper, key, error);
    keeper->is_created = vm != NULL;
    json_decref(vm);
    if (!keeper->is_created || keeper->signal)
        return false;
    bool is_warm = !json_object_get(invocation->options, "cold");
    json_t *timeout = boot_timeout(invocation);
    bool ok =
        vm_start(client, name, json_pack("{sb sO*}", "warm", is_warm, "timeout", timeout), error);
    ok = ok && vm_await_ready(client, name, timeout, error);
    json_decref(timeout);
    return ok;
}

/* Adds a failure of the clean-up to `error`, after the job's own failure if it had one. Returns
 * false. */
static bool failure_add(struct invocation *invocation, bool ok, const struct error *later,
                        struct error *error)
{
    if (ok)
        *error = *later;
    else if (later->code != ERR_NO_SERVICE) {
        /* The message is cut to leave room, as it matters more that a VM is kept. */
        struct error first = *error;
        error_set(error, first.code, "%.600s; %s", first.message, later->message);
    }
    if (invocation->exit_code == 0)
        invocation->exit_code = EXIT_NOT_RUN;
    return false;
}

bool run_in_new_vm(struct invocation *invocation, vm_work *work, struct error *error)
{
    /* Its signal handlers stay until the process ends, so that none cuts the removal short. */
    static struct keeper keeper;
    json_t *settings = invocation->settings;
    invocation->exit_code = EXIT_NOT_RUN;

    struct job_id random = job_id_new();
    json_t *chosen = json_incref(json_object_get(invocation->options, "name"));
    bool is_detached = json_object_get(invocation->options, "detach");
    json_object_set_new(settings, "name", chosen ?: json_sprintf("run-%s", random.text));
    const char *name = text_member(settings, "name", "");
    keeper.vm =
        (struct run_vm){name, .has_disks = json_array_size(json_object_get(settings, "disks")) > 0,
                        .has_lease = !json_object_get(settings, "ttl")};
    if (keeper.vm.has_lease)
        json_object_set_new(settings, "ttl", json_integer(LEASE_S));
    keeper.client = client_copy(invocation->client);
    if (!keeper_start(&keeper, error))
        return false;

    bool ok = vm_boot(invocation, &keeper, random.text, error);
    keeper.is_booted = true;
    bool runs = ok && !keeper.signal;
    if (keeper.signal)
        invocation->exit_code = EXIT_SIGNAL_BASE + keeper.signal;
    ok = keeper.signal || (runs && work(invocation, name, error));
    bool stays = runs && ok && is_detached;

    /* The lease is still renewed during the flush, which can be long. */
    struct error later;
    enum run_flush flush = RUN_FLUSHED;
    if (runs && !stays)
        flush = run_vm_flush(invocation->client, &keeper.vm, settings, &later);
    uv_async_send(&keeper.finish);
    uv_thread_join(&keeper.thread);
    client_close(&keeper.client);

    if (!keeper.is_created)
        return ok;
    if (stays)
        return run_vm_end_lease(invocation->client, &keeper.vm, &later) ||
               failure_add(invocation, ok, &later, error);
    if (flush == RUN_UNFLUSHED) {
        run_vm_keep(invocation->client, &keeper.vm, &later);
        return failure_add(invocation, ok, &later, error);
    }
    if (flush == RUN_WRITES_LOST && ok)
        ok = failure_add(invocation, ok, &later, error);
    if (!run_vm_remove(invocation->client, &keeper.vm, &later))
        return failure_add(invocation, ok, &later, error);
    return ok;
}
