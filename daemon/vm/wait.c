/* Reads the serial log, and waits for things to happen to a VM. Neither takes a turn. */
#include <string.h>

#include "common/text.h"
#include "daemon/vm/agent.h"
#include "daemon/vm/internal.h"

enum { POLL_MS = 20, CHUNK_SIZE = 65536, TAIL_BYTES = 4096, TAIL_LINES = 10, TAIL_IN_ERROR = 600 };

/* The worker appends to the log by itself, so the only way to learn of more is to look again. */
static void pause_briefly(struct vm *vm)
{
    service_lock(vm->service);
    service_wait(vm->service, uv_hrtime() + POLL_MS * NS_PER_MS);
    service_unlock(vm->service);
}

static bool is_starting(struct vm *vm)
{
    service_lock(vm->service);
    bool result = vm->activity && strcmp(vm->activity, "starting") == 0;
    service_unlock(vm->service);
    return result;
}

/* A start begins a new log, so let it finish first. -1 if there is no log. */
static uv_file log_open(struct vm *vm, const char *name)
{
    while (is_starting(vm))
        pause_briefly(vm);
    return file_open(vm_path(vm, name).text, UV_FS_O_RDONLY, &(struct error){0});
}

/* Drops control characters and terminal sequences, in place. Returns the new length. */
static size_t line_clean(char *line, size_t length)
{
    size_t kept = 0;
    for (size_t at = 0; at < length; at++) {
        if (line[at] == '\033' && at + 1 < length && line[at + 1] == '[') {
            for (at += 2; at < length && line[at] < '@';)
                at++;
        } else if ((unsigned char)line[at] >= ' ' && line[at] != 0x7f) {
            line[kept++] = line[at];
        }
    }
    return kept;
}

json_t *vm_log_tail(const struct vm *vm)
{
    json_t *lines = json_array();
    struct error error;
    struct path path = vm_path(vm, VM_LOG);
    uv_stat_t status;
    if (!file_stat(path.text, &status, &error))
        return lines;
    uv_file file = file_open(path.text, UV_FS_O_RDONLY, &error);
    char bytes[TAIL_BYTES];
    int64_t offset = status.st_size > TAIL_BYTES ? (int64_t)status.st_size - TAIL_BYTES : 0;
    int64_t size = file_read(file, bytes, sizeof bytes, offset);
    file_close(file);
    for (int64_t start = 0, end = 0; start < size; start = ++end) {
        while (end < size && bytes[end] != '\n')
            end++;
        size_t length = line_clean(bytes + start, (size_t)(end - start));
        if (length)
            json_array_append_new(lines, text_from_bytes(bytes + start, length));
        if (json_array_size(lines) > TAIL_LINES)
            json_array_remove(lines, 0);
    }
    return lines;
}

bool vm_send_log(struct vm *vm, bool previous, bool follow, struct caller *caller,
                 struct error *error)
{
    uv_file file = log_open(vm, previous ? VM_PREVIOUS_LOG : VM_LOG);
    char chunk[CHUNK_SIZE];
    int64_t count = 0;
    for (bool goes_on = caller->write(caller, "", 0) && file >= 0; goes_on;) {
        /* Asked before reading, so that a guest's last words are not missed. */
        goes_on = follow && !previous && (vm_current_state(vm) & VM_LIVE);
        do
            count = file_read(file, chunk, sizeof chunk, -1);
        while (count > 0 && caller->write(caller, chunk, (size_t)count));
        goes_on = goes_on && count == 0 && !caller->is_gone(caller);
        if (goes_on)
            pause_briefly(vm);
    }
    file_close(file);
    return file_check(count, "read the serial log of", vm->name, error);
}

struct log_search {
    uv_file file;
    int64_t offset;
};

static bool log_contains(struct log_search *search, const char *text)
{
    size_t length = strlen(text);
    char chunk[CHUNK_SIZE];
    for (;;) {
        int64_t count = file_read(search->file, chunk, sizeof chunk, search->offset);
        if (count < (int64_t)length)
            return false;
        size_t starts = (size_t)count - length + 1;
        for (size_t at = 0; at < starts; at++) {
            if (chunk[at] == *text && memcmp(chunk + at, text, length) == 0)
                return true;
        }
        search->offset += (int64_t)starts;
    }
}

/* Adds as many of the console's last lines to the message as suit one line. */
static bool error_add_console(struct vm *vm, struct error *error)
{
    json_t *lines = vm_log_tail(vm);
    size_t first = json_array_size(lines);
    for (size_t total = 0; first > 0; first--) {
        total += json_string_length(json_array_get(lines, first - 1)) + 3;
        if (total > TAIL_IN_ERROR)
            break;
    }
    for (size_t i = first; i < json_array_size(lines); i++) {
        struct error so_far = *error;
        error_set(error, so_far.code, "%s%s%s", so_far.message,
                  i == first ? "; the console's last lines: " : " | ",
                  json_string_value(json_array_get(lines, i)));
    }
    json_decref(lines);
    return false;
}

static bool ended_too_soon(struct vm *vm, struct error *error)
{
    json_t *description = vm_describe(vm);
    json_t *reason = json_object_get(description, "reason");
    error_set(error, ERR_WRONG_STATE, "gave up waiting: VM %s is %s%s%s", vm->name,
              text_member(description, "state", ""), reason ? ", as " : "",
              text_member(reason, "message", ""));
    json_decref(description);
    return error_add_console(vm, error);
}

static bool poll_until(struct vm *vm, const struct vm_condition *condition,
                       struct log_search *search, struct caller *caller, struct error *error)
{
    uint64_t deadline = uv_hrtime() + (uint64_t)condition->timeout_s * NS_PER_S;
    for (;; pause_briefly(vm)) {
        bool is_live = vm_current_state(vm) & VM_LIVE;
        if (strcmp(condition->until, "stopped") == 0 && !is_live) {
            /* Taking a turn makes sure that the worker has gone and the disks are free. */
            if (vm_lock(vm, VM_ANY, "wait for", error))
                vm_unlock(vm);
            return true;
        }
        if (strcmp(condition->until, "log") == 0 && log_contains(search, condition->text))
            return true;
        if (!is_live)
            return ended_too_soon(vm, error);
        if (caller->is_gone(caller) || (condition->timeout_s && uv_hrtime() >= deadline)) {
            error_set(error, ERR_TIMED_OUT, "gave up waiting for VM %s after %d s", vm->name,
                      (int)condition->timeout_s);
            return error_add_console(vm, error);
        }
    }
}

/* The agent may be yet to start, and the VM may be on its way to running or just rebooting. */
static uv_file agent_await(struct vm *vm, int64_t timeout_s, struct caller *caller,
                           struct error *error)
{
    uint64_t deadline = timeout_s ? uv_hrtime() + (uint64_t)timeout_s * NS_PER_S : 0;
    for (;; pause_briefly(vm)) {
        bool is_on_its_way = is_starting(vm);
        uv_file stream = is_on_its_way ? -1 : vm_try_agent(vm, deadline, caller, error);
        if (stream >= 0 && vm_needs_identity(vm))
            stream = vm_set_identity(vm, stream, caller, error)
                         ? vm_try_agent(vm, deadline, caller, error)
                         : -1;
        if (stream >= 0)
            return stream;
        if (!is_on_its_way && !(vm_current_state(vm) & VM_LIVE)) {
            ended_too_soon(vm, error);
            return -1;
        }
        if (!is_on_its_way && error->code != ERR_AGENT_LOST && error->code != ERR_TIMED_OUT &&
            !vm_was_quiesced(vm, error))
            return -1;
        if (caller->is_gone(caller) || (deadline && uv_hrtime() >= deadline)) {
            error_set(error, ERR_TIMED_OUT, "the agent in VM %s did not answer within %d s",
                      vm->name, (int)timeout_s);
            error_add_console(vm, error);
            return -1;
        }
    }
}

uv_file vm_open_agent(struct vm *vm, int64_t timeout_s, struct caller *caller, struct error *error)
{
    vm->is_touched = true;
    return agent_await(vm, timeout_s, caller, error);
}

bool vm_wait(struct vm *vm, const struct vm_condition *condition, struct caller *caller,
             struct error *error)
{
    if (strcmp(condition->until, "ready") == 0) {
        uv_file stream = agent_await(vm, condition->timeout_s, caller, error);
        file_close(stream);
        return stream >= 0;
    }
    struct log_search search = {.file = log_open(vm, VM_LOG)};
    bool ok = poll_until(vm, condition, &search, caller, error);
    file_close(search.file);
    return ok;
}
