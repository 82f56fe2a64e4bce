/* One command in a VM of its own, which is gone afterwards however this process ends. */
#include <signal.h>
#include <string.h>

#include "cli/command.h"
#include "cli/job_cleanup.h"
#include "common/text.h"
#include "common/units.h"

/* If this process is killed outright, the VM's time to live runs out. */
enum { LEASE_S = 120, RENEWAL_MS = 30000 };

enum { BOOT_TIMEOUT_S = 15 * 60, PAUSE_POLL_MS = 200 };

static const int watched_signals[] = {SIGINT, SIGTERM, SIGHUP};
enum { SIGNAL_COUNT = sizeof watched_signals / sizeof *watched_signals };

/* A thread that renews the lease, and answers signals while the main one waits for the boot. */
struct keeper {
    struct job_vm vm;
    struct client client;
    uv_thread_t thread;
    uv_loop_t loop;
    uv_signal_t signals[SIGNAL_COUNT];
    uv_timer_t renewal;
    uv_async_t finish;
    _Atomic bool is_booted; /* from then on, signals are the command's */
    _Atomic int signal;
};

/* Removing the VM ends whichever call the main thread is in. */
static void on_signal(uv_signal_t *handle, int number)
{
    struct keeper *keeper = handle->loop->data;
    if (keeper->is_booted)
        return;
    keeper->signal = number;
    /* The main thread cleans up too, and reports what fails. */
    job_vm_remove(&keeper->client, &keeper->vm, &(struct error){0});
}

static void on_renewal(uv_timer_t *timer)
{
    struct keeper *keeper = timer->loop->data;
    /* The lease outlasts three failures, and the command's own error tells of its end. */
    call_discarding(&keeper->client, "PATCH", client_path("vms", keeper->vm.name, NULL), NULL,
                    json_pack("{si}", "ttl", LEASE_S), &(struct error){0});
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
    return vm;
}

/* User data may take as long as it likes. Otherwise a guest this slow has no agent, or has hung. */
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

static bool vm_boot(struct invocation *invocation, struct keeper *keeper, bool is_warm,
                    struct error *error)
{
    struct client *client = invocation->client;
    const char *name = keeper->vm.name;
    if (!call_discarding(client, "POST", path_of("/v1/vms"), NULL,
                         json_incref(invocation->settings), error) ||
        keeper->signal)
        return false;
    json_t *timeout = boot_timeout(invocation);
    bool ok =
        vm_start(client, name, json_pack("{sb sO*}", "warm", is_warm, "timeout", timeout), error);
    ok = ok && vm_await_ready(client, name, timeout, error);
    json_decref(timeout);
    return ok;
}

/* The job's own failure comes first. Returns false. */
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
    keeper.vm =
        (struct job_vm){name, .has_disks = json_array_size(json_object_get(settings, "disks")) > 0,
                        .has_lease = !json_object_get(settings, "ttl")};
    if (keeper.vm.has_lease)
        json_object_set_new(settings, "ttl", json_integer(LEASE_S));
    if (!keeper_start(&keeper, error))
        return false;

    /* What is kept of a VM afterwards should not come from the middle of another's boot. */
    bool is_warm = !finish && !json_object_get(invocation->options, "cold");
    bool ok = vm_boot(invocation, &keeper, is_warm, error);
    keeper.is_booted = true;
    bool runs = ok && !keeper.signal;
    if (keeper.signal)
        invocation->exit_code = EXIT_SIGNAL_BASE + keeper.signal;
    ok = keeper.signal || (runs && exec_in_vm(invocation, name, error));
    if (ok && runs && finish && !(ok = finish(invocation, name, error)))
        invocation->exit_code = 1;

    /* The lease is still renewed during the flush, which can be long. */
    struct error later;
    enum job_flush flush = JOB_FLUSHED;
    if (runs)
        flush = job_vm_flush(invocation->client, &keeper.vm, settings, &later);
    uv_async_send(&keeper.finish);
    uv_thread_join(&keeper.thread);
    client_close(&keeper.client);

    if (flush == JOB_UNFLUSHED) {
        job_vm_keep(invocation->client, &keeper.vm, &later);
        return failure_add(invocation, ok, &later, error);
    }
    if (flush == JOB_WRITES_LOST && ok)
        ok = failure_add(invocation, ok, &later, error);
    if (!job_vm_remove(invocation->client, &keeper.vm, &later))
        return failure_add(invocation, ok, &later, error);
    return ok;
}
