#include "daemon/service/gpus.h"

#include <stdio.h>

#include "common/text.h"
#include "daemon/service/process.h"
#include "devices/gpu/renderer.h"
#include "host/vulkan.h"
#include "vmm/engines.h"
#include "vmm/machine.h"

int gpus_main(void)
{
    struct gpu_cards cards = {0};
    struct error problem;
    unsigned chosen = 0;
    bool is_usable =
        gpu_cards_list(&cards, &problem) && gpu_cards_choose(&cards, NULL, &chosen, &problem);
    unsigned limits = engine_window_limits(engine_at(0));
    json_t *gpus = json_array();
    for (unsigned i = 0; i < cards.count; i++) {
        const char *unusable = cards.cards[i].unusable;
        json_t *gpu = gpu_card_describe(&cards.cards[i]);
        json_object_update_new(gpu, json_pack("{si sb sb ss*}", "index", (int)i, "default",
                                              is_usable && i == chosen, "usable", !unusable,
                                              "reason", unusable));
        struct error why_not;
        if (!gpu_card_suits(&cards.cards[i], limits, &why_not))
            json_object_set_new(gpu, "engine_problem", text_from(why_not.message));
        json_array_append_new(gpus, gpu);
    }
    json_t *report = json_pack("{so so*}", "gpus", gpus, "gpu_problem",
                               is_usable ? NULL : text_from(problem.message));
    if (!host_vulkan_reaches_cards(&problem))
        json_object_set_new(report, "gpu_access_problem", text_from(problem.message));
    putchar('\n'); /* a driver may have left a line unfinished */
    int status =
        json_dumpf(report, stdout, JSON_COMPACT) != 0 || putchar('\n') < 0 || fflush(stdout) != 0;
    json_decref(report);
    return status;
}

json_t *gpus_describe(struct service *service)
{
    const char *arguments[] = {service->program.text, GPUS_ROLE, NULL};
    struct error problem;
    uv_file output;
    struct process *process = process_start(service, arguments, &output, &problem);
    json_t *report = NULL;
    if (process) {
        report = process_read_report(output, "gpus");
        file_close(output);
        error_set(&problem, ERR_NO_GPU, "a Vulkan driver crashed (status %d); update or remove it",
                  process_wait(process));
    }
    return report ? report
                  : json_pack("{s[] so}", "gpus", "gpu_problem", text_from(problem.message));
}
