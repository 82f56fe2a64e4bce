#include "daemon/trial/search.h"

#include <string.h>

#include "common/members.h"
#include "common/text.h"
#include "daemon/trial/steps.h"

enum { REMEDIES_MAX = 4, PATIENCE_MAX = 4 };

/* A trial that a host error cut short is cheap to repeat, so it is retried soon. One that timed out
 * is slow, so it is retried later. */
enum { RETRY_SOON_S = 60, RETRY_LATER_S = 3600 };

/* What may get a run past each step, the least loss first. */
static const enum fallback remedies[STEP_DONE][REMEDIES_MAX + 1] = {
    [STEP_START] = {FALLBACK_EXTRAS, FALLBACK_DIRTY_LOG, FALLBACK_AVX512, FALLBACK_XSAVE},
    [STEP_BOOT] = {FALLBACK_EXTRAS, FALLBACK_AVX512, FALLBACK_XSAVE, FALLBACK_KVMCLOCK},
    [STEP_INTERRUPTS] = {FALLBACK_EXTRAS},
    [STEP_CLOCK] = {FALLBACK_STABLE_CLOCK, FALLBACK_KVMCLOCK},
    [STEP_X2APIC] = {FALLBACK_EXTRAS, FALLBACK_X2APIC},
    [STEP_DEADLINE] = {FALLBACK_EXTRAS, FALLBACK_DEADLINE},
    [STEP_EOI] = {FALLBACK_PV_EOI},
    [STEP_HYPERCALLS] = {FALLBACK_HYPERCALLS},
    [STEP_DOORBELLS] = {FALLBACK_IOEVENTFD},
    [STEP_BALLOON] = {FALLBACK_DISCARD, FALLBACK_EXTRAS},
    [STEP_VECTORS] = {FALLBACK_EXTRAS},
    [STEP_SAVE] = {FALLBACK_DIRTY_LOG, FALLBACK_DISCARD, FALLBACK_EXTRAS},
    [STEP_RESTORE] = {FALLBACK_FILE_VIEWS, FALLBACK_DIRTY_LOG, FALLBACK_DISCARD, FALLBACK_EXTRAS},
    [STEP_CHILD] = {FALLBACK_DIRTY_LOG, FALLBACK_FILE_VIEWS, FALLBACK_DISCARD, FALLBACK_EXTRAS},
    [STEP_LIVE] = {FALLBACK_DIRTY_LOG, FALLBACK_DISCARD, FALLBACK_EXTRAS},
};

/* A feature that works in a running guest may still be lost in a save. These are tried after a
 * step's own remedies. */
static const enum fallback saved_features[] = {FALLBACK_AVX512, FALLBACK_XSAVE, FALLBACK_END};

/* These guard against silent damage, so they stay on until the trial has shown them needless. */
static const enum fallback precautions[] = {FALLBACK_DIRTY_LOG, FALLBACK_DISCARD, FALLBACK_END};

struct search {
    struct service *service;
    struct attempt attempt; /* with the fallbacks that have proved needed */
    struct outcome failure; /* of the latest whole run */
    bool has_host_error;    /* a run has failed for a cause other than the engine */
    json_t *verdict;
};

struct candidates {
    enum fallback list[FALLBACK_COUNT];
    unsigned count, set;
};

static void candidates_add(struct candidates *candidates, const enum fallback *list, unsigned known)
{
    for (; *list; list++) {
        if (!((known | candidates->set) & FALLBACK_BIT(*list)))
            candidates->list[candidates->count++] = *list;
        candidates->set |= FALLBACK_BIT(*list);
    }
}

/* Once the guest has been through all its parts, it uses every feature in each of them. A failure
 * from then on has more possible remedies. */
static struct candidates candidates_find(const struct search *search)
{
    static const enum fallback lasting[] = {FALLBACK_PV_EOI, FALLBACK_X2APIC, FALLBACK_END};
    const struct outcome *failure = &search->failure;
    unsigned known = search->attempt.fallbacks;
    struct candidates candidates = {0};
    candidates_add(&candidates, remedies[failure->step], known);
    if (failure->step >= STEP_VECTORS) {
        candidates_add(&candidates, remedies[failure->part], known);
        candidates_add(&candidates, lasting, known);
        candidates_add(&candidates, saved_features, known);
    }
    return candidates;
}

/* Whether a run with these further fallbacks gets past the step that failed. */
static bool gets_past(struct search *search, unsigned further)
{
    struct attempt attempt = search->attempt;
    attempt.fallbacks |= further;
    attempt.last = search->failure.step;
    struct outcome outcome;
    if (steps_run(search->service, &attempt, &outcome))
        return true;
    search->has_host_error |= test_is_host_error(&outcome.error);
    return false;
}

/* Adds one candidate after another until the step is passed, and then takes away those that had no
 * part in it. Returns the set, or 0. */
static unsigned remedy_find(struct search *search)
{
    struct candidates candidates = candidates_find(search);
    unsigned set = 0, count = 0;
    do {
        if (count == candidates.count || search->has_host_error)
            return 0;
        set |= FALLBACK_BIT(candidates.list[count++]);
    } while (!gets_past(search, set));
    for (unsigned i = count - 1; i-- > 0;) {
        unsigned fewer = set & ~FALLBACK_BIT(candidates.list[i]);
        if (gets_past(search, fewer))
            set = fewer;
    }
    return set;
}

/* Consumes the reason. */
static void fallbacks_note(struct search *search, unsigned set, json_t *reason)
{
    for (enum fallback at = 0; at < FALLBACK_COUNT; at++)
        if (set & ~search->attempt.fallbacks & FALLBACK_BIT(at))
            json_array_append_new(member_array(search->verdict, "fallbacks"),
                                  json_pack("{ss ss sO}", "name", fallback_name(at), "effect",
                                            fallback_effect(at), "reason", reason));
    search->attempt.fallbacks |= set;
    json_decref(reason);
}

/* Returns whether the trial can go on after the latest failure. A timeout or a refusal may be due
 * to a busy host, so the step is repeated before anything is turned off, with a longer time limit
 * if no remedy has passed. A wrong result or a crash counts at once, as it may be hard to
 * reproduce. */
static bool step_overcome(struct search *search)
{
    unsigned remedy = remedy_find(search);
    enum error_code code = search->failure.error.code;
    if (code != ERR_SELFTEST_FAILED && code != ERR_WORKER_FAILED && !search->has_host_error) {
        if (!remedy)
            search->attempt.patience = PATIENCE_MAX;
        if (gets_past(search, 0)) {
            search->attempt.patience = PATIENCE_MAX;
            return true;
        }
    }
    if (!remedy || search->has_host_error)
        return false;
    fallbacks_note(search, remedy, text_from(outcome_describe(&search->failure).message));
    return true;
}

static bool passes_relaxed(struct service *service, unsigned relaxations, void *context)
{
    const struct search *search = context;
    struct attempt attempt = search->attempt;
    attempt.relaxations = relaxations;
    attempt.patience = 1;
    attempt.last = search->failure.step;
    struct outcome outcome;
    return steps_run(service, &attempt, &outcome);
}

static void search_give_up(struct search *search)
{
    const struct outcome *failure = &search->failure;
    json_t *reason = text_from(outcome_describe(failure).message);
    struct error told;
    error_set(&told, ERR_SELFTEST_FAILED, "%s cannot run a test guest on this host: %s",
              search->attempt.engine, json_string_value(reason));
    if (!search->has_host_error) {
        test_advise_relaxing(search->service, passes_relaxed, search, &told);
        json_object_set_new(search->verdict, "failure", text_from(told.message));
    }
    /* Another program may have the hypervisor to itself for now, which shows at the start. */
    int retry_s = search->has_host_error                 ? RETRY_SOON_S
                  : failure->error.code == ERR_TIMED_OUT ? RETRY_LATER_S
                  : failure->step == STEP_START          ? RETRY_SOON_S
                                                         : 0;
    if (retry_s)
        json_object_set_new(search->verdict, "retry_after", json_integer(retry_s));
    for (const enum fallback *at = precautions; *at; at++)
        fallbacks_note(
            search, FALLBACK_BIT(*at),
            json_sprintf("it is untried, as the trial ended early: %s", json_string_value(reason)));
    json_decref(reason);
}

json_t *search_run(struct service *service, const char *engine)
{
    struct search search = {
        .service = service,
        .attempt = {engine, 0, worker_relaxations(service), .patience = 1, .last = STEP_LIVE},
        .verdict = json_pack("{s[]}", "fallbacks"),
    };
    /* The number of runs is bounded, in case whole runs always time out while shorter ones pass. */
    for (unsigned runs = 1; !steps_run(service, &search.attempt, &search.failure); runs++) {
        search.has_host_error |= test_is_host_error(&search.failure.error);
        if (runs == FALLBACK_COUNT || !step_overcome(&search)) {
            search_give_up(&search);
            break;
        }
    }
    return search.verdict;
}

unsigned verdict_fallbacks(json_t *verdict)
{
    json_t *list = json_object_get(verdict, "fallbacks");
    unsigned set = 0;
    for (size_t i = 0; i < json_array_size(list); i++)
        for (enum fallback at = FALLBACK_END + 1; at < FALLBACK_COUNT; at++)
            if (strcmp(text_member(json_array_get(list, i), "name", ""), fallback_name(at)) == 0)
                set |= FALLBACK_BIT(at);
    return set;
}
