#include "daemon/trial/selftest.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/text.h"
#include "daemon/trial/host_checks.h"
#include "daemon/trial/search.h"
#include "daemon/trial/steps.h"
#include "daemon/trial/verdict.h"
#include "host/confine.h"
#include "host/folder.h"
#include "vmm/engines.h"

enum { CPUS = 2, MEMORY = 64 << 20, PATIENCE = 5 };

enum {
    WITH_CLOCK = FALLBACK_BIT(FALLBACK_KVMCLOCK),
    WITH_X2APIC = FALLBACK_BIT(FALLBACK_X2APIC),
    WITH_DEADLINE = FALLBACK_BIT(FALLBACK_DEADLINE),
};

/* tests/guests/guests.kmk installs them, and the trial's. */
static const struct guest {
    const char *name;
    unsigned needs; /* the fallbacks that it cannot run with */
    bool has_share;
} guests[] = {
    {"probe", .needs = WITH_CLOCK | WITH_X2APIC | WITH_DEADLINE},
    {.name = "faults"},
    {.name = "paging"},
    {.name = "modes"},
    {.name = "debug"},
    {.name = "features"},
    {.name = "smp"},
    {"timers", .needs = WITH_CLOCK},
    {.name = "mmio"},
    {.name = "doorbell"},
    {"share", .has_share = true},
    {"costs", .needs = WITH_CLOCK | WITH_X2APIC},
    {"touch_cost", .needs = WITH_CLOCK},
};

struct engine_test {
    struct service *service;
    const char *engine;
    unsigned fallbacks;
    json_t *report;
    bool has_failed, is_stuck;
};

/* A worker may not enter the state folder on every host, so the share is a temporary folder. */
static bool share_add(struct test_worker *worker, struct machine_config *config,
                      struct path *folder, struct error *error)
{
    struct path parent, made;
    size_t size = sizeof parent.text;
    if (!file_check(uv_os_tmpdir(parent.text, &size), "find", "a temporary folder", error) ||
        !folder_create_unique(parent.text, &made, error))
        return false;
    *folder = made;
    struct machine_share *share = &config->backends.shares[0];
    *share = (struct machine_share){1, host_folder_open(made.text, error), false, "/test"};
    config->backends.share_count = share->folder >= 0;
    return share->folder >= 0 && host_folder_proxy(share->folder, false, false,
                                                   host_worker_pid(worker->process.handle), error);
}

/* A line such as "exit_ns 900". */
static void figure_parse(json_t *report, const char *line)
{
    static const char *const names[] = {"exit_ns", "wakeups_per_second", "first_touch_ns"};
    size_t length = strcspn(line, " ");
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        if (strlen(names[i]) == length && strncmp(line, names[i], length) == 0)
            json_object_set_new(report, names[i], json_integer(strtoll(line + length, NULL, 10)));
}

static bool machine_run(struct engine_test *test, struct test_worker *worker,
                        const struct guest *guest, struct machine_config *config,
                        struct error *error)
{
    snprintf(config->engine, sizeof config->engine, "%s", test->engine);
    config->cpus = CPUS;
    config->memory = MEMORY;
    if (!fallbacks_apply(test->fallbacks, config, error) ||
        !test_worker_run(worker, guest->name, config, error))
        return false;
    while (test_worker_read(worker, error)) {
        if (strcmp(worker->line, "PASS") == 0)
            return true;
        figure_parse(test->report, worker->line);
    }
    return false;
}

static bool guest_run(struct engine_test *test, const struct guest *guest, struct error *error)
{
    struct test_options options = {test->engine, false, worker_relaxations(test->service),
                                   PATIENCE};
    struct test_worker worker;
    struct machine_config config;
    struct path shared = {""};
    machine_config_init(&config);
    bool ok = test_worker_open(&worker, test->service, &options, error);
    ok = ok && (!guest->has_share || share_add(&worker, &config, &shared, error));
    ok = ok && machine_run(test, &worker, guest, &config, error);
    test_worker_close(&worker);
    if (config.backends.share_count)
        file_close(config.backends.shares[0].folder);
    if (ok && guest->has_share && !file_exists(path_join(shared.text, "moved").text))
        ok = error_set(error, ERR_SELFTEST_FAILED, "the guest's folder is not on the host");
    struct error leftover;
    if (*shared.text && !file_remove(shared.text, &leftover))
        error_log(&leftover, "cannot clean up after the self-test");
    return ok;
}

static json_t *guest_report(struct engine_test *test, const struct guest *guest)
{
    struct error error;
    if (test->is_stuck || guest->needs & test->fallbacks)
        return json_pack("{ss ss}", "name", guest->name, "result", "not_run");
    bool passed = guest_run(test, guest, &error);
    test->has_failed |= !passed;
    test->is_stuck = !passed && error.code == ERR_TIMED_OUT;
    return check_result(guest->name, passed ? NULL : error.message);
}

/* A hypervisor gets a new verdict. The last engine has to pass as it is. */
static json_t *trial_report(struct engine_test *test, const struct engine_ops *engine)
{
    const char *failure = NULL;
    json_t *verdict = NULL;
    struct outcome outcome;
    struct attempt attempt = {engine->name, 0, worker_relaxations(test->service), PATIENCE,
                              STEP_LIVE};
    if (engine == verdict_engine()) {
        verdict = verdict_get(test->service, true);
        json_t *fallbacks = json_object_get(verdict, "fallbacks");
        test->fallbacks = verdict_fallbacks(verdict);
        json_object_set(test->report, "fallbacks", fallbacks);
        failure = text_member(verdict, "failure", NULL);
        if (!failure && json_object_get(verdict, "retry_after"))
            failure = text_member(json_array_get(fallbacks, json_array_size(fallbacks) - 1),
                                  "reason", "");
    } else if (!steps_run(test->service, &attempt, &outcome)) {
        outcome.error = outcome_describe(&outcome);
        failure = outcome.error.message;
    }
    test->has_failed |= failure != NULL;
    json_t *result = check_result("trial", failure);
    json_decref(verdict);
    return result;
}

static json_t *engine_report(struct service *service, const struct engine_ops *engine)
{
    struct error why_not;
    if (!engine->probe(&why_not))
        return json_pack("{ss sb so}", "name", engine->name, "available", false, "reason",
                         text_from(why_not.message));
    struct engine_test test = {service, engine->name,
                               .report =
                                   json_pack("{ss sb}", "name", engine->name, "available", true)};
    json_t *trial = trial_report(&test, engine), *results = json_array();
    for (size_t i = 0; i < sizeof guests / sizeof *guests; i++)
        json_array_append_new(results, guest_report(&test, &guests[i]));
    json_array_append_new(results, trial);
    json_object_update_new(test.report,
                           json_pack("{sb so}", "passed", !test.has_failed, "guests", results));
    return test.report;
}

json_t *selftest_run(struct service *service)
{
    json_t *reports = json_array();
    for (unsigned i = 0; engine_at(i); i++)
        json_array_append_new(reports, engine_report(service, engine_at(i)));
    return json_pack("{so so}", "engines", reports, "host", host_checks_run(service));
}
