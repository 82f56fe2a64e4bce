#include "api/http/idempotency.h"

#include <stdlib.h>

#include "api/http/server.h"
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

static bool serve_once(struct request *request, const struct route *route, const char *fingerprint,
                       struct error *error)
{
    const char *name = text_member(request->body, "name", "");
    struct error missing;
    struct vm *vm = vm_find(request->service, name, &missing);
    bool is_retry = vm && vm_has_idempotency_key(vm, fingerprint);
    bool ok = is_retry ? reply_json(request, 201, vm_describe(vm)) : route->handle(request, error);
    if (vm)
        vm_release(vm);
    /* If this fails, a retry gets "vm_exists", and still makes no second VM. */
    if (ok && !is_retry && (vm = vm_find(request->service, name, error))) {
        if (!vm_set_idempotency_key(vm, fingerprint, error))
            error_log(error, "cannot note the Idempotency-Key of VM %s", name);
        vm_release(vm);
    }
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
            return error_set(error, ERR_TIMED_OUT, "the caller has gone");
        }
    }
    json_object_set_new(idempotency->under_way, fingerprint, json_true());
    uv_mutex_unlock(&idempotency->lock);

    bool ok = serve_once(request, route, fingerprint, error);

    uv_mutex_lock(&idempotency->lock);
    json_object_del(idempotency->under_way, fingerprint);
    uv_cond_broadcast(&idempotency->ended);
    uv_mutex_unlock(&idempotency->lock);
    return ok;
}
