#include "api/http/idempotency.h"

#include <stdlib.h>

#include "api/http/server.h"
#include "common/members.h"
#include "common/text.h"

enum { HANG_UP_CHECK_NS = 200 * 1000 * 1000 };

void idempotency_init(struct idempotency *idempotency)
{
    uv_mutex_init(&idempotency->lock);
    uv_cond_init(&idempotency->ended);
    idempotency->under_way = json_object();
}

static bool fingerprint_take(struct request *request, const char *key,
                             char fingerprint[static TOKEN_HASH_SIZE], struct error *error)
{
    json_t *call = json_pack("[ssO]", key, request->names[0], request->body);
    char *text = json_dumps(call, JSON_COMPACT | JSON_SORT_KEYS);
    json_decref(call);
    if (!text)
        return error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
    token_hash(text, fingerprint);
    free(text);
    return true;
}

/* The descriptions of the VMs, if an earlier call with this fingerprint made them all; or NULL. */
static json_t *earlier_find(struct service *service, json_t *names, const char *fingerprint)
{
    json_t *descriptions = json_array_size(names) ? json_array() : NULL;
    for (size_t i = 0; descriptions && i < json_array_size(names); i++) {
        struct error missing;
        struct vm *vm = vm_find(service, item_text(names, i), &missing);
        if (vm && vm_has_idempotency_key(vm, fingerprint)) {
            json_array_append_new(descriptions, vm_describe(vm));
        } else {
            json_decref(descriptions);
            descriptions = NULL;
        }
        if (vm)
            vm_release(vm);
    }
    return descriptions;
}

/* Stores the key in the VM's record, unless the handler has. If that fails, a retry gets
 * "vm_exists", and still makes no second VM. */
static void key_note(struct service *service, const char *name, const char *fingerprint)
{
    struct error error;
    struct vm *vm = vm_find(service, name, &error);
    if (!vm)
        return;
    if (!vm_set_idempotency_key(vm, fingerprint, &error))
        error_log(&error, "cannot note the Idempotency-Key of VM %s", name);
    vm_release(vm);
}

static bool serve_once(struct request *request, const struct route *route, const char *fingerprint,
                       struct error *error)
{
    json_t *names = route->makes_many ? json_incref(json_object_get(request->body, "names"))
                                      : json_pack("[s]", text_member(request->body, "name", ""));
    json_t *earlier = earlier_find(request->service, names, fingerprint);
    bool ok;
    if (!earlier)
        ok = route->handle(request, error);
    else if (route->makes_many)
        ok = reply_json(request, 201, json_pack("{sO}", "vms", earlier));
    else
        ok = reply_json(request, 201, json_incref(json_array_get(earlier, 0)));
    for (size_t i = 0; ok && !earlier && i < json_array_size(names); i++)
        key_note(request->service, item_text(names, i), fingerprint);
    json_decref(earlier);
    json_decref(names);
    return ok;
}

bool idempotency_serve(struct request *request, const struct route *route, struct error *error)
{
    const char *key = request_header(request, "Idempotency-Key");
    if (!*key)
        return route->handle(request, error);
    char fingerprint[TOKEN_HASH_SIZE];
    if (!fingerprint_take(request, key, fingerprint, error))
        return false;
    struct idempotency *idempotency = &request->server->idempotency;
    uv_mutex_lock(&idempotency->lock);
    while (json_object_get(idempotency->under_way, fingerprint)) {
        (void)uv_cond_timedwait(&idempotency->ended, &idempotency->lock, HANG_UP_CHECK_NS);
        if (request->caller.is_gone(&request->caller)) {
            uv_mutex_unlock(&idempotency->lock);
            return error_caller_gone(error);
        }
    }
    json_object_set_new(idempotency->under_way, fingerprint, json_true());
    uv_mutex_unlock(&idempotency->lock);

    request->fingerprint = fingerprint;
    bool ok = serve_once(request, route, fingerprint, error);
    request->fingerprint = NULL;

    uv_mutex_lock(&idempotency->lock);
    json_object_del(idempotency->under_way, fingerprint);
    uv_cond_broadcast(&idempotency->ended);
    uv_mutex_unlock(&idempotency->lock);
    return ok;
}
