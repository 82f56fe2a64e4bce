#include "api/repeat.h"

#include <stdlib.h>

#include "api/server.h"
#include "common/text.h"

void repeats_init(struct repeats *repeats)
{
    uv_mutex_init(&repeats->lock);
    uv_cond_init(&repeats->ended);
    repeats->under_way = json_object();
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
    struct vm *vm = vm_find(request->service, name, &(struct error){0});
    bool is_repeat = vm && vm_has_idempotency_key(vm, fingerprint);
    bool ok = is_repeat ? reply_json(request, 201, vm_describe(vm)) : route->handle(request, error);
    if (vm)
        vm_release(vm);
    /* Should this fail, a repeat gets "vm_exists", and still makes no second VM. */
    if (ok && !is_repeat && (vm = vm_find(request->service, name, error))) {
        vm_set_idempotency_key(vm, fingerprint, error);
        vm_release(vm);
    }
    return ok;
}

bool repeats_serve(struct request *request, const struct route *route, struct error *error)
{
    const char *key = request_header(request, "Idempotency-Key");
    if (!*key)
        return route->handle(request, error);
    char fingerprint[TOKEN_HASH_SIZE];
    if (!fingerprint_take(request, key, fingerprint, error))
        return false;
    struct repeats *repeats = &request->server->repeats;
    uv_mutex_lock(&repeats->lock);
    while (json_object_get(repeats->under_way, fingerprint))
        uv_cond_wait(&repeats->ended, &repeats->lock);
    json_object_set_new(repeats->under_way, fingerprint, json_true());
    uv_mutex_unlock(&repeats->lock);

    bool ok = serve_once(request, route, fingerprint, error);

    uv_mutex_lock(&repeats->lock);
    json_object_del(repeats->under_way, fingerprint);
    uv_cond_broadcast(&repeats->ended);
    uv_mutex_unlock(&repeats->lock);
    return ok;
}
