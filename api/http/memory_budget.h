/* Bounds the memory that the requests of one token hold together.
 *
 * A request that would exceed the budget waits for the others to end. One request per token may
 * exceed it, so that requests which each hold a part cannot deadlock. Small requests never wait. */
#pragma once

#include <uv.h>

#include "daemon/service/service.h"

enum { MEMORY_BUDGET = 64 << 20, MEMORY_FREE_FOR_EACH = 64 << 10 };

/* One request's share. It starts zeroed, but for `token`. */
struct memory_claim {
    const char *token; /* its name */
    struct memory_claim *next;
    size_t size;
    bool is_listed, is_over_budget;
};

struct memory_budget {
    uv_mutex_t lock;
    uv_cond_t released;
    struct memory_claim *claims;
};

void memory_budget_init(struct memory_budget *budget);

/* Fails with "too_many_requests" after the timeout, or once the caller has gone. */
bool memory_reserve(struct memory_budget *budget, struct memory_claim *claim, size_t size,
                    uint64_t timeout_ms, struct caller *caller, struct error *error);

/* A claim must release all that it holds before it is freed. */
void memory_release(struct memory_budget *budget, struct memory_claim *claim, size_t size);
