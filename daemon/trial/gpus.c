#include "daemon/trial/gpus.h"

#include "common/text.h"
#include "daemon/trial/test_worker.h"

enum { DRIVERS_PATIENCE = 6 }; /* a card that sleeps takes many seconds to wake */

static json_t *gpus_list(struct service *service, unsigned relaxations)
{
    struct test_options options = {"gpus", true, relaxations, DRIVERS_PATIENCE};
    struct error error;
    json_t *report = test_worker_ask(service, &options, "gpus", &error);
    if (report)
        return report;
    if (error.code == ERR_TIMED_OUT)
        error_set(&error, ERR_NO_GPU, "a Vulkan driver does not answer; update or remove it");
    else if (error.code == ERR_WORKER_FAILED)
        error_prefix(&error, "a Vulkan driver crashed, so update or remove it");
    return json_pack("{s[] so}", "gpus", "gpu_problem", text_from(error.message));
}

static bool finds_gpu(struct service *service, unsigned relaxations, void *unused)
{
    (void)unused;
    json_t *report = gpus_list(service, relaxations);
    bool is_usable = !json_object_get(report, "gpu_problem");
    json_decref(report);
    return is_usable;
}

json_t *gpus_describe(struct service *service)
{
    json_t *report = gpus_list(service, worker_relaxations(service));
    const char *problem = text_member(report, "gpu_problem", NULL);
    if (problem) {
        struct error told;
        error_set(&told, ERR_NO_GPU, "%s", problem);
        test_advise_relaxing(service, finds_gpu, NULL, &told);
        json_object_set_new(report, "gpu_problem", text_from(told.message));
    }
    return report;
}
