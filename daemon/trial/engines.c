#include "daemon/trial/engines.h"

#include <stdio.h>
#include <string.h>

#include "common/members.h"
#include "common/text.h"
#include "daemon/trial/fallbacks.h"
#include "daemon/trial/search.h"
#include "daemon/trial/test_worker.h"
#include "daemon/trial/verdict.h"
#include "vmm/engines.h"

static bool worker_answers(struct service *service, unsigned relaxations, void *error)
{
    struct test_options options = {"start", false, relaxations, .patience = 1};
    json_t *status = test_worker_ask(service, &options, "status", error);
    json_decref(status);
    return status != NULL;
}

/* Why no worker starts on this host, or NULL. */
static json_t *workers_check(struct service *service)
{
    struct error error, relaxed;
    if (worker_answers(service, worker_relaxations(service), &error) ||
        (error.code != ERR_SPAWN_FAILED && error.code != ERR_WORKER_FAILED))
        return NULL;
    test_advise_relaxing(service, worker_answers, &relaxed, &error);
    error_prefix(&error, "no VM can start");
    return text_from(error.message);
}

static void verdict_describe(struct service *service, json_t *description)
{
    json_t *verdict = verdict_get(service, false), *failure = json_object_get(verdict, "failure");
    if (failure)
        json_object_set(description, "reason", failure);
    json_object_set(description, "fallbacks", json_object_get(verdict, "fallbacks"));
    json_object_set(description, "tried", json_object_get(verdict, "time"));
    json_object_set_new(description, "provisional",
                        json_boolean(json_object_get(verdict, "retry_after")));
    json_decref(verdict);
}

json_t *engines_describe(struct service *service)
{
    json_t *engines = json_array(), *worker_problem = workers_check(service);
    const char *preferred = NULL;
    const struct engine_ops *engine;
    for (unsigned i = 0; (engine = engine_at(i)); i++) {
        struct error why_not;
        json_t *description = json_pack("{ss sb}", "name", engine->name, "usable", false);
        if (!engine->probe(&why_not))
            json_object_set_new(description, "reason", text_from(why_not.message));
        else if (worker_problem)
            json_object_set(description, "reason", worker_problem);
        else if (engine == verdict_engine())
            verdict_describe(service, description);
        bool is_usable = !json_object_get(description, "reason");
        json_object_set_new(description, "usable", json_boolean(is_usable));
        if (is_usable && !preferred)
            preferred = engine->name;
        json_array_append_new(engines, description);
    }
    json_decref(worker_problem);
    return json_pack("{so ss* ss}", "engines", engines, "auto_engine", preferred,
                     "relax_confinement", worker_relaxations_name(worker_relaxations(service)));
}

/* The verdict that a machine with this setting is subject to, or NULL. */
static json_t *verdict_for(struct service *service, const char *engine)
{
    const struct engine_ops *hypervisor = verdict_engine();
    struct error why_not;
    if (!hypervisor)
        return NULL;
    bool is_taken = strcmp(engine, "auto") == 0 ? hypervisor->probe(&why_not)
                                                : strcmp(engine, hypervisor->name) == 0;
    return is_taken ? verdict_get(service, false) : NULL;
}

bool engines_configure(struct service *service, json_t *switches, struct machine_config *config,
                       struct error *error)
{
    json_t *verdict = verdict_for(service, config->engine);
    bool has_failed = json_object_get(verdict, "failure");
    unsigned fallbacks = fallbacks_allowed(verdict_fallbacks(verdict), switches);
    json_decref(verdict);
    /* A running guest does not look at CPUID again, so it would go on using what is broken. */
    enum fallback in_use = config->saved.state == MACHINE_NO_FILE
                               ? FALLBACK_END
                               : fallbacks_find_in_state(fallbacks, config->saved.state);
    if (strcmp(config->engine, "auto") == 0 && (has_failed || in_use)) {
        snprintf(config->engine, sizeof config->engine, "%s", engine_at(1)->name);
        return true;
    }
    if (in_use)
        return error_set(error, ERR_CPU_FEATURE_MISSING,
                         "the saved guest uses %s, which does not work with %s on this host; run "
                         "`berth set NAME --engine auto` first",
                         fallback_name(in_use), config->engine);
    return fallbacks_apply(fallbacks, config, error);
}

unsigned engines_hidden_features(struct service *service, const char *engine)
{
    json_t *verdict = verdict_for(service, engine);
    unsigned hidden = fallbacks_visible(verdict_fallbacks(verdict));
    json_decref(verdict);
    return hidden;
}

json_t *engines_notice(struct service *service)
{
    json_t *verdict = verdict_peek(service), *notice = NULL;
    unsigned hidden = fallbacks_visible(verdict_fallbacks(verdict));
    bool is_available = member_is_on(json_object_get(verdict, "host"), "is_available");
    if (is_available && json_object_get(verdict, "failure"))
        notice = json_copy(json_object_get(verdict, "failure"));
    else if (is_available && hidden)
        notice = json_sprintf("the guest booted with CPU features that do not work with %s on this "
                              "host, such as %s",
                              verdict_engine()->name, fallback_name(__builtin_ctz(hidden)));
    json_decref(verdict);
    return notice;
}
