#include "daemon/trial/host_report.h"

#include "common/text.h"
#include "common/version.h"
#include "daemon/service/crashes.h"
#include "daemon/service/json_file.h"
#include "daemon/trial/engines.h"
#include "daemon/trial/gpus.h"
#include "daemon/trial/selftest.h"
#include "daemon/trial/test_worker.h"
#include "daemon/trial/verdict.h"
#include "host/facts.h"
#include "vmm/x86/model.h"

static json_t *cpu_describe(void)
{
    json_t *cpu = json_pack("{si}", "threads", (int)uv_available_parallelism());
    struct x86_model model;
    struct error error;
    if (!x86_model_init(&model, 1, NULL, 0, &error))
        return cpu;
    json_t *features = json_array(), *levels = json_array();
    const struct x86_feature_info *feature;
    for (size_t i = 0; (feature = x86_feature_at(i)); i++) {
        if (x86_model_has(&model, feature->feature))
            json_array_append_new(features, json_string(feature->name));
    }
    static const char *const level_names[] = {"x86-64-v2", "x86-64-v3", "x86-64-v4"};
    for (size_t i = 0; i < sizeof level_names / sizeof *level_names; i++) {
        struct x86_model levelled;
        if (x86_model_init(&levelled, 1, &(struct x86_switch){level_names[i], true}, 1, &error))
            json_array_append_new(levels, json_string(level_names[i]));
    }
    json_object_update_new(cpu, json_pack("{so so ss* so so}", "vendor", text_from(model.vendor),
                                          "brand", text_from(model.brand), "design",
                                          x86_model_design(&model), "levels", levels, "features",
                                          features));
    return cpu;
}

json_t *host_report_describe(struct service *service)
{
    uv_utsname_t system = {0};
    uv_os_uname(&system);
    json_t *host = json_pack(
        "{ss si so so sI sI sI so}", "version", BERTH_VERSION, "pid", (int)uv_os_getpid(), "system",
        json_sprintf("%s %s", system.sysname, system.release), "state_folder",
        text_from(service->folder.text), "free_space", (json_int_t)service_free_space(service),
        "memory", (json_int_t)uv_get_total_memory(), "memory_limit",
        (json_int_t)service->memory_limit, "cpu", cpu_describe());
    json_object_update_new(host, engines_describe(service));
    json_object_update_new(host, gpus_describe(service));
    return host;
}

/* What a confined worker sees of itself and of the hypervisor. */
static json_t *worker_describe(struct service *service)
{
    struct test_options options = {"describe", false, worker_relaxations(service), .patience = 1};
    struct error error;
    json_t *facts = test_worker_ask(service, &options, "describe", &error);
    return facts ? facts : json_pack("{so}", "problem", text_from(error.message));
}

json_t *host_report_bundle(struct service *service)
{
    uint64_t began = uv_hrtime();
    json_t *selftest = selftest_run(service);
    json_int_t selftest_ms = (json_int_t)((uv_hrtime() - began) / NS_PER_MS);
    json_t *host = host_report_describe(service), *worker = worker_describe(service);
    json_object_del(host, "state_folder");
    return json_pack("{so so so so so so so so* so sI so}", "time", time_text_at(wall_clock_now()),
                     "host", host, "system", host_system_facts(), "cpuid", host_cpuid_facts(),
                     "hypervisor", host_hypervisor_capabilities(), "daemon",
                     host_confinement_facts(), "worker", worker, "verdict", verdict_peek(service),
                     "selftest", selftest, "selftest_ms", selftest_ms, "crashes",
                     crashes_describe(service));
}
