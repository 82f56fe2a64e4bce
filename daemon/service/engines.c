#include "daemon/service/engines.h"

#include <stdio.h>
#include <string.h>

#include "common/text.h"
#include "daemon/service/process.h"
#include "vmm/engines.h"
#include "vmm/selftest.h"

/* `auto` goes by the first. tests/guests/guests.kmk installs them. */
static const char *const guests[] = {"probe", "faults", "paging", "modes",    "debug", "features",
                                     "smp",   "timers", "mmio",   "doorbell", "costs"};

enum { GUESTS = sizeof guests / sizeof *guests };

static struct path guest_path(const struct service *service, unsigned index)
{
    char name[64];
    snprintf(name, sizeof name, "selftest/%s.elf", guests[index]);
    return service_data_path(service, name);
}

/* A result for each of the first `count` guests, or up to the one that ended the helper. */
static json_t *guests_run(struct service *service, const char *engine, unsigned count,
                          struct error *error)
{
    struct path paths[GUESTS];
    const char *arguments[GUESTS + 4] = {service->program.text, SELFTEST_ROLE, engine};
    for (unsigned i = 0; i < count; i++) {
        paths[i] = guest_path(service, i);
        arguments[3 + i] = paths[i].text;
        if (!file_exists(paths[i].text)) {
            error_set(error, ERR_NOT_INSTALLED, "%s is missing; install Berth again",
                      paths[i].text);
            return NULL;
        }
    }
    uv_file output;
    struct process *process = process_start(service, arguments, &output, error);
    if (!process)
        return NULL;
    json_t *results = json_array(), *result;
    while (json_array_size(results) < count && (result = process_read_report(output, "passed")))
        json_array_append_new(results, result);
    file_close(output);
    int status = process_wait(process);
    if (json_array_size(results) < count && status != SELFTEST_EXIT_STUCK)
        json_array_append_new(results,
                              json_pack("{sb so}", "passed", false, "detail",
                                        json_sprintf("the engine crashed (status %d)", status)));
    return results;
}

/* Only the first engine is a hypervisor's, and the last has nothing to fall back on. */
static bool needs_trial(const struct engine_ops *engine)
{
    return engine == engine_at(0) && engine_at(1);
}

static void verdict_keep(struct service *service, const char *engine, json_t *results)
{
    json_t *probe = json_array_get(results, 0);
    json_t *verdict = json_is_true(json_object_get(probe, "passed"))
                          ? json_null()
                          : json_sprintf("%s cannot run a test guest on this host: %s", engine,
                                         text_member(probe, "detail", ""));
    if (json_is_string(verdict))
        fprintf(stderr, "berthd: %s\n", json_string_value(verdict));
    service_lock(service);
    json_decref(service->engine_verdict);
    service->engine_verdict = verdict;
    service_unlock(service);
}

json_t *engines_notice(struct service *service)
{
    service_lock(service);
    json_t *notice =
        json_is_string(service->engine_verdict) ? json_copy(service->engine_verdict) : NULL;
    service_unlock(service);
    return notice;
}

/* One caller runs the trial, and the others wait for it. One that cannot be run proves nothing. */
static void trial_run(struct service *service, const char *engine)
{
    service_lock(service);
    while (service->is_trying_engine)
        service_wait(service, 0);
    bool is_ours = service->is_trying_engine = !service->engine_verdict;
    service_unlock(service);
    if (!is_ours)
        return;
    struct error error;
    json_t *results = guests_run(service, engine, 1, &error);
    if (results)
        verdict_keep(service, engine, results);
    else
        error_log(&error, "cannot try the engine %s", engine);
    json_decref(results);
    service_lock(service);
    service->is_trying_engine = false;
    service_notify(service);
    service_unlock(service);
}

/* Why the engine is not usable, or NULL. */
static json_t *problem_of(struct service *service, const struct engine_ops *engine)
{
    struct error why_not;
    if (!engine->probe(&why_not))
        return text_from(why_not.message);
    if (!needs_trial(engine))
        return NULL;
    trial_run(service, engine->name);
    return engines_notice(service);
}

json_t *engines_describe(struct service *service)
{
    json_t *engines = json_array();
    const char *preferred = NULL;
    const struct engine_ops *engine;
    for (unsigned i = 0; (engine = engine_at(i)); i++) {
        json_t *problem = problem_of(service, engine);
        if (!problem && !preferred)
            preferred = engine->name;
        json_array_append_new(engines, json_pack("{ss sb so*}", "name", engine->name, "usable",
                                                 !problem, "reason", problem));
    }
    return json_pack("{so ss*}", "engines", engines, "auto_engine", preferred);
}

void engines_resolve(struct service *service, char *name, size_t size)
{
    struct error why_not;
    if (strcmp(name, "auto") != 0 || !needs_trial(engine_at(0)) || !engine_at(0)->probe(&why_not))
        return;
    trial_run(service, engine_at(0)->name);
    json_t *notice = engines_notice(service);
    if (notice)
        snprintf(name, size, "%s", engine_at(1)->name);
    json_decref(notice);
}

static json_t *engine_report(const char *engine, json_t *results)
{
    json_t *report = json_pack("{ss sb}", "name", engine, "available", true),
           *listed = json_array();
    bool passed = true;
    for (unsigned i = 0; i < GUESTS; i++) {
        json_t *result = json_array_get(results, i), *figures = json_object_get(result, "figures");
        bool is_pass = json_is_true(json_object_get(result, "passed"));
        json_array_append_new(listed, json_pack("{ss ss sO*}", "name", guests[i], "result",
                                                is_pass  ? "pass"
                                                : result ? "fail"
                                                         : "not_run",
                                                "detail", json_object_get(result, "detail")));
        json_object_update_new(report,
                               json_pack("{sO* sO*}", "exit_ns",
                                         json_object_get(figures, "exit_ns"), "wakeups_per_second",
                                         json_object_get(figures, "wakeups_per_second")));
        passed &= is_pass;
    }
    json_object_update_new(report, json_pack("{sb so}", "passed", passed, "guests", listed));
    return report;
}

json_t *engines_selftest(struct service *service, struct error *error)
{
    json_t *reports = json_array();
    const struct engine_ops *engine;
    for (unsigned i = 0; (engine = engine_at(i)); i++) {
        struct error why_not;
        if (!engine->probe(&why_not)) {
            json_array_append_new(reports,
                                  json_pack("{ss sb so}", "name", engine->name, "available", false,
                                            "reason", text_from(why_not.message)));
            continue;
        }
        json_t *results = guests_run(service, engine->name, GUESTS, error);
        if (!results) {
            json_decref(reports);
            return NULL;
        }
        if (needs_trial(engine))
            verdict_keep(service, engine->name, results);
        json_array_append_new(reports, engine_report(engine->name, results));
        json_decref(results);
    }
    return json_pack("{so}", "engines", reports);
}
