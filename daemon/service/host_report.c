/* What `berth doctor` shows. */
#include "common/text.h"
#include "common/version.h"
#include "daemon/service/engines.h"
#include "daemon/service/gpus.h"
#include "daemon/service/service.h"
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

int64_t service_free_space(const struct service *service)
{
    uv_fs_t request;
    json_int_t bytes = 0;
    if (uv_fs_statfs(NULL, &request, service->folder.text, NULL) == 0) {
        const uv_statfs_t *space = request.ptr;
        bytes = (json_int_t)space->f_bavail * (json_int_t)space->f_bsize;
    }
    uv_fs_req_cleanup(&request);
    return bytes;
}

json_t *service_describe_host(struct service *service)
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
