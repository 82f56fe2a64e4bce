#include <stdlib.h>
#include <string.h>

#include "api/handlers.h"
#include "common/members.h"
#include "common/text.h"
#include "daemon/snapshots/snapshots.h"
#include "daemon/vm/input.h"

static bool reply_vm(struct request *request)
{
    return reply_json(request, 200, vm_describe(request->vm));
}

bool handle_vm_create(struct request *request, struct error *error)
{
    const char *image = text_member(request->body, "image", NULL);
    if (image && !path_is_absolute(image) && !image_check_access(request, image, error))
        return false;
    request->vm = vm_create(request->service, request->body, request->fingerprint, error);
    return request->vm && reply_json(request, 201, vm_describe(request->vm));
}

bool handle_vm_show(struct request *request, struct error *error)
{
    (void)error;
    return reply_vm(request);
}

bool handle_vm_change(struct request *request, struct error *error)
{
    return vm_change(request->vm, request->body, error) && reply_vm(request);
}

bool handle_vm_remove(struct request *request, struct error *error)
{
    json_t *report = json_pack("{s[]}", "dropped");
    bool ok = vm_remove(request->vm, member_is_on(request->query, "force"),
                        json_object_get(report, "dropped"), error);
    if (ok && member_is_on(request->query, "report"))
        return reply_json(request, 200, report);
    json_decref(report);
    return ok && reply_empty(request);
}

bool handle_vm_start(struct request *request, struct error *error)
{
    int64_t timeout = member_number(request->body, "timeout");
    bool ok = member_is_on(request->body, "warm")
                  ? vm_start_warm(request->vm, timeout, &request->caller, error)
                  : vm_start(request->vm, error);
    return ok && reply_vm(request);
}

bool handle_vm_kill(struct request *request, struct error *error)
{
    return vm_kill(request->vm, error) && reply_vm(request);
}

bool handle_vm_pause(struct request *request, struct error *error)
{
    return vm_pause(request->vm, error) && reply_vm(request);
}

bool handle_vm_resume(struct request *request, struct error *error)
{
    return vm_resume(request->vm, error) && reply_vm(request);
}

bool handle_vm_save(struct request *request, struct error *error)
{
    return vm_save(request->vm, error) && reply_vm(request);
}

bool handle_vm_restore(struct request *request, struct error *error)
{
    return vm_restore(request->vm, error) && reply_vm(request);
}

bool handle_vm_rename(struct request *request, struct error *error)
{
    struct vm *renamed = vm_rename(request->vm, text_member(request->body, "name", ""), error);
    if (!renamed)
        return false;
    vm_release(request->vm);
    request->vm = renamed;
    return reply_vm(request);
}

bool handle_vm_stop(struct request *request, struct error *error)
{
    int64_t timeout = member_number(request->body, "timeout");
    return vm_stop(request->vm, timeout, &request->caller, error) && reply_vm(request);
}

bool handle_vm_wait(struct request *request, struct error *error)
{
    const char *until = text_member(request->query, "for", NULL);
    const char *log = text_member(request->query, "log", NULL);
    const char *screen = text_member(request->query, "screen", NULL);
    if (!!until + !!log + !!screen > 1)
        return error_set(error, ERR_INVALID_FIELD, "give only one of for, log and screen");
    if (log)
        until = "log";
    else if (screen)
        until = "screen";
    struct vm_condition condition = {until ?: "ready", log ?: screen,
                                     member_number(request->query, "timeout")};
    return vm_wait(request->vm, &condition, &request->caller, error) && reply_vm(request);
}

bool handle_vm_logs(struct request *request, struct error *error)
{
    reply_begin(request, "text/plain");
    return vm_send_log(
        request->vm, member_is_on(request->query, "previous"),
        member_is_on(request->query, "follow"),
        json_object_get(request->query, "tail") ? member_number(request->query, "tail") : -1,
        &request->caller, error);
}

bool handle_vm_console(struct request *request, struct error *error)
{
    if (!vm_keep_awake(request->vm, error))
        return false;
    uv_file stream = vm_open_stream(request->vm, "attach to", "console", NULL, error);
    vm_let_sleep(request->vm);
    return reply_tunnel(request, "berth-console", stream, error);
}

bool handle_vm_type(struct request *request, struct error *error)
{
    return vm_type_on_console(request->vm, &request->caller, error) && reply_empty(request);
}

bool handle_vm_keys(struct request *request, struct error *error)
{
    return vm_type_keys(request->vm, text_member(request->body, "text", ""),
                        member_is_on(request->body, "literal"), &request->caller, error) &&
           reply_empty(request);
}

bool handle_vm_screenshot(struct request *request, struct error *error)
{
    if (member_is_on(request->query, "text")) {
        char *text = vm_read_screen(request->vm, error);
        return text && reply_bytes(request, "text/plain; charset=utf-8", text, strlen(text));
    }
    size_t size;
    char *png = vm_screenshot(request->vm, &size, error);
    return png && reply_bytes(request, "image/png", png, size);
}

bool handle_vm_stats(struct request *request, struct error *error)
{
    json_t *stats = vm_call_worker(request->vm, "measure", "stats", NULL, error);
    json_t *status = stats ? vm_call_worker(request->vm, "measure", "status", NULL, error) : NULL;
    json_object_set(stats, "saving", json_object_get(status, "snapshot"));
    json_decref(status);
    return reply_json(request, 200, stats);
}
