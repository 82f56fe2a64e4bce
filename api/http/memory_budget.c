#include "api/http/memory_budget.h"

#include <string.h>

enum { HANG_UP_CHECK_MS = 200, NS_PER_MILLISECOND = 1000000 };

void memory_budget_init(struct memory_budget *budget)
{
    *budget = (struct memory_budget){0};
    uv_mutex_init(&budget->lock);
    uv_cond_init(&budget->released);
}

/* These three need the lock. */
static size_t token_total(const struct memory_budget *budget, const char *token)
{
    size_t total = 0;
    for (const struct memory_claim *claim = budget->claims; claim; claim = claim->next)
        total += strcmp(claim->token, token) == 0 ? claim->size : 0;
    return total;
}

static struct memory_claim *claim_over_budget(const struct memory_budget *budget, const char *token)
{
    struct memory_claim *claim = budget->claims;
    while (claim && !(claim->is_over_budget && strcmp(claim->token, token) == 0))
        claim = claim->next;
    return claim;
}

static bool claim_grow(struct memory_budget *budget, struct memory_claim *claim, size_t size)
{
    bool is_small = claim->size + size <= MEMORY_FREE_FOR_EACH;
    if (!is_small && !claim->is_over_budget &&
        token_total(budget, claim->token) + size > MEMORY_BUDGET) {
        if (claim_over_budget(budget, claim->token))
            return false;
        claim->is_over_budget = true;
    }
    claim->size += size;
    if (!is_small && !claim->is_listed) {
        claim->is_listed = true;
        claim->next = budget->claims;
        budget->claims = claim;
    }
    return true;
}

bool memory_reserve(struct memory_budget *budget, struct memory_claim *claim, size_t size,
                    uint64_t timeout_ms, struct caller *caller, struct error *error)
{
    uint64_t deadline = uv_hrtime() + timeout_ms * NS_PER_MILLISECOND;
    uv_mutex_lock(&budget->lock);
    bool ok = claim_grow(budget, claim, size);
    while (!ok && uv_hrtime() < deadline && !caller->is_gone(caller)) {
        (void)uv_cond_timedwait(&budget->released, &budget->lock,
                                (uint64_t)HANG_UP_CHECK_MS * NS_PER_MILLISECOND);
        ok = claim_grow(budget, claim, size);
    }
    uv_mutex_unlock(&budget->lock);
    return ok || error_set(error, ERR_TOO_MANY_REQUESTS,
                           "the requests of one token may hold %d MiB together; try again once "
                           "some have ended",
                           MEMORY_BUDGET >> 20);
}

void memory_release(struct memory_budget *budget, struct memory_claim *claim, size_t size)
{
    uv_mutex_lock(&budget->lock);
    claim->size -= size;
    if (claim->is_listed) {
        struct memory_claim *over = claim_over_budget(budget, claim->token);
        if (over && token_total(budget, claim->token) <= MEMORY_BUDGET)
            over->is_over_budget = false;
        uv_cond_broadcast(&budget->released);
    }
    if (claim->is_listed && claim->size <= MEMORY_FREE_FOR_EACH) {
        struct memory_claim **link = &budget->claims;
        while (*link != claim)
            link = &(*link)->next;
        *link = claim->next;
        claim->is_listed = claim->is_over_budget = false;
    }
    uv_mutex_unlock(&budget->lock);
}
