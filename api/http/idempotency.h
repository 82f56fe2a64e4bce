/* Calls that make a VM, sent again with the same Idempotency-Key, answer with the VM that the first
 * one made. The VM's record remembers the call, so this outlasts the daemon. */
#pragma once

#include "api/http/request.h"

struct idempotency {
    uv_mutex_t lock;
    uv_cond_t ended;
    json_t *under_way; /* the keys are the calls' fingerprints */
};

void idempotency_init(struct idempotency *idempotency);

/* In place of the route's handler. */
bool idempotency_serve(struct request *request, const struct route *route, struct error *error);
