#include "daemon/vm/wait.h"

#include <string.h>

#include "common/text.h"
#include "daemon/vm/agent.h"
#include "daemon/vm/identity.h"
#include "daemon/vm/poll.h"
#include "daemon/vm/serial_log.h"

enum { IDLE_TIMEOUT_S = 120 };

/* The agent answers before a boot has ended, and every job would have to do the rest of it again.
 * This waits a minute at most for cloud-init, and then five seconds at most for a nearly idle
 * guest. It also reads `ln` into the cache, as each copy runs that when it gets its identity. */
static const char idle_script[] =
    "round=0\n"
    "while [ -e /run/cloud-init/enabled ] && [ ! -e /run/cloud-init/result.json ] &&\n"
    "    [ $((round += 1)) -le 60 ]; do sleep 1; done\n"
    "busy() { read -r _ user nice system _ </proc/stat; ticks=$((user + nice + system)); }\n"
    "round=0; busy\n"
    "while [ $((round += 1)) -le 25 ] && before=$ticks && sleep 0.2; do\n"
    "    busy; [ $((ticks - before)) -gt 2 ] || break\n"
    "done\n"
    "ln 2>/dev/null\n"
    "sync\n"
    "exit 0\n";

/* Fails if a VM that is not starting will not run again by itself. */
static bool vm_check_live(struct vm *vm, struct error *error)
{
    if (vm_current_state(vm) & VM_LIVE ? vm_check_host(vm, error) : vm_explain_state(vm, error))
        return true;
    return error_prefix(error, "gave up waiting");
}

static bool condition_await(struct vm *vm, const struct vm_condition *condition,
                            struct log_search *search, struct caller *caller, struct error *error)
{
    uint64_t deadline = deadline_after(condition->timeout_s);
    bool wants_stop = strcmp(condition->until, "stopped") == 0;
    do {
        /* A start begins a new log, so it has to finish first. */
        if (!vm_is_starting(vm)) {
            /* The state is read before the log, so that a guest's last words are not missed. */
            bool is_live = vm_check_live(vm, error);
            if (wants_stop && !(vm_current_state(vm) & VM_LIVE))
                return true;
            if (!wants_stop && vm_log_contains(vm, search, condition->text))
                return true;
            if (!is_live)
                return false;
        }
        vm_poll_delay(vm);
    } while (!caller->is_gone(caller) && !deadline_has_passed(deadline));
    error_set(error, ERR_TIMED_OUT, "gave up waiting for VM %s after %d s", vm->name,
              (int)condition->timeout_s);
    return vm_explain_timeout(vm, error);
}

/* Whether an attempt to reach the agent may yet work: the agent may be about to start, the guest
 * may be rebooting, or the worker's state may be changing. */
static bool is_transient(const struct error *error)
{
    return error->code == ERR_AGENT_LOST || error->code == ERR_TIMED_OUT ||
           error->code == ERR_WRONG_STATE || error->code == ERR_WORKER_GONE;
}

static bool screen_await(struct vm *vm, const struct vm_condition *condition, struct caller *caller,
                         struct error *error)
{
    uint64_t deadline = deadline_after(condition->timeout_s);
    bool has_text = false;
    /* Rows come without their trailing spaces, which a prompt such as "login: " has. */
    struct path wanted = path_of(condition->text);
    for (size_t length = strlen(wanted.text); length > 1 && wanted.text[length - 1] == ' ';)
        wanted.text[--length] = '\0';
    for (; !caller->is_gone(caller) && !deadline_has_passed(deadline); vm_poll_delay(vm)) {
        if (vm_is_starting(vm))
            continue;
        if (!vm_check_live(vm, error))
            return false;
        json_t *screen = vm_call_worker(vm, "read the screen of", "read_screen", NULL, error);
        if (!screen && !is_transient(error))
            return false;
        bool is_shown = strstr(text_member(screen, "text", ""), wanted.text);
        has_text = json_object_get(screen, "text");
        json_decref(screen);
        if (is_shown)
            return true;
    }
    return error_set(error, ERR_TIMED_OUT, "gave up waiting for VM %s after %d s; %s", vm->name,
                     (int)condition->timeout_s,
                     has_text ? "`berth screenshot --text` shows what it has instead"
                              : "its screen is not in a text mode");
}

static bool worker_check(struct vm *vm, struct error *error)
{
    json_t *status = vm_call_worker(vm, "reach the agent of", "status", NULL, error);
    bool answers = status;
    json_decref(status);
    return answers || is_transient(error);
}

/* Waits through a user's pause. */
static uv_file agent_await(struct vm *vm, int64_t timeout_s, struct caller *caller,
                           struct error *error)
{
    uint64_t deadline = deadline_after(timeout_s);
    enum identity_progress progress = IDENTITY_AWAITS_AGENT;
    do {
        if (!vm_is_starting(vm)) {
            if (!vm_check_live(vm, error))
                return -1;
            progress = vm_identity_poll(vm, error);
            if (progress == IDENTITY_FAILED)
                return -1;
            if (progress == IDENTITY_AWAITS_WORKER && !worker_check(vm, error))
                return -1;
            if (progress == IDENTITY_DONE) {
                uv_file stream = vm_try_agent(vm, deadline, caller, error);
                if (stream >= 0 || !is_transient(error))
                    return stream;
            }
        }
        vm_poll_delay(vm);
    } while (!caller->is_gone(caller) && !deadline_has_passed(deadline));
    error_set(error, ERR_TIMED_OUT,
              progress == IDENTITY_UNDER_WAY ? "the guest in VM %s did not get its identity in %d s"
                                             : "the agent in VM %s did not answer within %d s",
              vm->name, (int)timeout_s);
    vm_explain_timeout(vm, error);
    return -1;
}

/* A VM that is paused already is refused, as nobody may mean to resume it. */
static uv_file agent_await_unless_paused(struct vm *vm, int64_t timeout_s, struct caller *caller,
                                         struct error *error)
{
    if (!vm_keep_awake(vm, error))
        return -1;
    uv_file stream = -1;
    if (vm_is_starting(vm) || vm_current_state(vm) != VM_PAUSED) {
        stream = agent_await(vm, timeout_s, caller, error);
    } else {
        vm_explain_state(vm, error);
        error_prefix(error, "cannot reach the guest's agent");
    }
    vm_let_sleep(vm);
    return stream;
}

static void boot_note(struct vm *vm)
{
    struct vm_boot boot = vm_current_boot(vm);
    service_lock(vm->service);
    vm->known_boot = boot;
    service_unlock(vm->service);
}

uv_file vm_open_agent(struct vm *vm, int64_t timeout_s, struct caller *caller, struct error *error)
{
    vm->is_touched = true;
    uv_file stream = agent_await_unless_paused(vm, timeout_s, caller, error);
    if (stream >= 0)
        boot_note(vm);
    return stream;
}

bool vm_await_idle(struct vm *vm, int64_t timeout_s, struct caller *caller, bool *is_idle,
                   struct error *error)
{
    *is_idle = false;
    uv_file stream = agent_await(vm, timeout_s, caller, error);
    if (stream < 0)
        return false;
    const char *arguments[] = {"/bin/sh", "-c", idle_script, NULL};
    struct agent_request request = {arguments, .timeout_s = IDLE_TIMEOUT_S};
    *is_idle = vm_run_command(vm, stream, &request, caller, error) == 0;
    if (!*is_idle)
        error_log(error, "cannot wait for the guest in VM %s to be idle", vm->name);
    return vm_check_live(vm, error);
}

bool vm_await_release(struct vm *vm, uint64_t deadline, struct error *error)
{
    /* Taking the lock dismisses the worker. A VM that was removed meanwhile holds nothing. */
    if (!vm_lock_until(vm, VM_ANY, "wait for", deadline, error))
        return error->code == ERR_VM_NOT_FOUND;
    vm_unlock(vm);
    return true;
}

/* A quick guest may be back before the wait begins, so a reboot since the latest command counts. */
static bool reboot_await(struct vm *vm, int64_t timeout_s, struct caller *caller,
                         struct error *error)
{
    uint64_t deadline = deadline_after(timeout_s);
    struct vm_boot before = vm_current_boot(vm);
    service_lock(vm->service);
    if (vm->known_boot.pid == before.pid)
        before = vm->known_boot;
    service_unlock(vm->service);
    for (; vm_current_boot(vm).reboots == before.reboots; vm_poll_delay(vm)) {
        if (!vm_check_live(vm, error))
            return false;
        if (caller->is_gone(caller) || deadline_has_passed(deadline)) {
            error_set(error, ERR_TIMED_OUT, "the guest in VM %s did not reboot within %d s",
                      vm->name, (int)timeout_s);
            return vm_explain_timeout(vm, error);
        }
    }
    uint64_t now = uv_hrtime();
    int64_t left_s = deadline > now ? (int64_t)((deadline - now) / NS_PER_S) : 0;
    uv_file stream = agent_await(vm, deadline ? left_s + 1 : 0, caller, error);
    file_close(stream);
    if (stream >= 0)
        boot_note(vm);
    return stream >= 0;
}

bool vm_wait(struct vm *vm, const struct vm_condition *condition, struct caller *caller,
             struct error *error)
{
    if (strcmp(condition->until, "reboot") == 0)
        return reboot_await(vm, condition->timeout_s, caller, error);
    if (strcmp(condition->until, "screen") == 0)
        return screen_await(vm, condition, caller, error);
    if (strcmp(condition->until, "ready") == 0) {
        uv_file stream = agent_await_unless_paused(vm, condition->timeout_s, caller, error);
        file_close(stream);
        return stream >= 0;
    }
    struct log_search search = {.file = -1};
    bool ok = condition_await(vm, condition, &search, caller, error);
    file_close(search.file);
    return ok && (strcmp(condition->until, "stopped") != 0 ||
                  vm_await_release(vm, deadline_after(condition->timeout_s), error));
}
