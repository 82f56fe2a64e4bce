#include "daemon/trial/verdict.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/members.h"
#include "common/text.h"
#include "common/version.h"
#include "daemon/service/json_file.h"
#include "daemon/service/shared_store.h"
#include "daemon/service/worker_process.h"
#include "daemon/trial/search.h"
#include "host/facts.h"
#include "vmm/engines.h"
#include "vmm/x86/model.h"

const struct engine_ops *verdict_engine(void)
{
    return engine_at(1) ? engine_at(0) : NULL;
}

static struct path verdict_path(const struct service *service)
{
    return store_path(service, "verdict.json");
}

static json_t *cpu_identify(void)
{
    struct x86_model model;
    struct error unknown;
    if (!x86_model_init(&model, 1, NULL, 0, &unknown))
        return NULL;
    json_t *words = json_array();
    for (unsigned i = 0; i < X86_WORDS; i++)
        json_array_append_new(words, json_integer(model.features[i]));
    return json_pack("{so sI so}", "brand", text_from(model.brand), "signature",
                     (json_int_t)model.signature, "features", words);
}

/* The file's size and time tell apart two builds of one version. */
static json_t *berth_identify(const struct service *service)
{
    struct error replaced;
    uv_stat_t status;
    if (!file_stat(service->program.text, &status, &replaced))
        status = (uv_stat_t){0};
    return json_pack("{ss sI sI ss so*}", "version", BERTH_VERSION, "size",
                     (json_int_t)status.st_size, "modified", (json_int_t)status.st_mtim.tv_sec,
                     "relax_confinement", worker_relaxations_name(worker_relaxations(service)),
                     "confinement",
                     getenv("BERTH_CONFINEMENT") ? text_from(getenv("BERTH_CONFINEMENT")) : NULL);
}

/* All that a verdict depends on. */
static json_t *host_identify(const struct service *service)
{
    struct error why_not;
    return json_pack("{so so so* so sb}", "berth", berth_identify(service), "system",
                     host_system_facts(), "cpu", cpu_identify(), "hypervisor",
                     host_hypervisor_capabilities(), "is_available",
                     verdict_engine()->probe(&why_not));
}

static json_t *verdict_load(const struct service *service, json_t *host)
{
    struct error error;
    json_t *verdict = json_file_read(verdict_path(service).text, &error);
    if (!verdict && error.code != ERR_FILE_NOT_FOUND)
        error_log(&error, "the hypervisor is tried again");
    if (json_equal(json_object_get(verdict, "host"), host))
        return verdict;
    json_decref(verdict);
    return NULL;
}

static void verdict_log(json_t *verdict)
{
    if (json_object_get(verdict, "failure")) {
        fprintf(stderr, "berthd: %s\n", text_member(verdict, "failure", ""));
        return;
    }
    json_t *fallbacks = json_object_get(verdict, "fallbacks");
    for (size_t i = 0; i < json_array_size(fallbacks); i++) {
        json_t *fallback = json_array_get(fallbacks, i);
        fprintf(stderr, "berthd: %s runs without %s: %s\n", verdict_engine()->name,
                text_member(fallback, "name", ""), text_member(fallback, "reason", ""));
    }
}

static json_t *verdict_make(struct service *service, json_t *host)
{
    json_t *verdict = search_run(service, verdict_engine()->name);
    json_object_set_new(verdict, "time", time_text_at(wall_clock_now()));
    json_object_set(verdict, "host", host);
    verdict_log(verdict);
    struct error error;
    struct path path = verdict_path(service);
    bool is_lasting = !json_object_get(verdict, "retry_after");
    bool ok =
        is_lasting ? json_file_write(path.text, verdict, &error) : file_remove(path.text, &error);
    if (!ok)
        error_log(&error, "cannot store the verdict on the hypervisor");
    return verdict;
}

static bool is_in_force(const struct service *service)
{
    return service->verdict && (!service->verdict_expiry || uv_hrtime() < service->verdict_expiry);
}

json_t *verdict_get(struct service *service, bool renews)
{
    service_lock(service);
    while (service->is_trying_engine && (renews || !is_in_force(service)))
        service_wait(service, 0);
    json_t *verdict = !renews && is_in_force(service) ? json_incref(service->verdict) : NULL;
    service->is_trying_engine |= !verdict;
    service_unlock(service);
    if (verdict)
        return verdict;

    json_t *host = host_identify(service);
    verdict = renews ? NULL : verdict_load(service, host);
    if (!verdict)
        verdict = verdict_make(service, host);
    json_decref(host);

    uint64_t retry_s = (uint64_t)member_number(verdict, "retry_after");
    service_lock(service);
    json_decref(service->verdict);
    service->verdict = json_incref(verdict);
    service->verdict_expiry = retry_s ? uv_hrtime() + retry_s * NS_PER_S : 0;
    service->is_trying_engine = false;
    service_notify(service);
    service_unlock(service);
    return verdict;
}

json_t *verdict_peek(struct service *service)
{
    service_lock(service);
    json_t *verdict = json_incref(service->verdict);
    service_unlock(service);
    return verdict;
}
