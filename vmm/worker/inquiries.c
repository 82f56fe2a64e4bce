/* The calls for a worker that the daemon starts to learn about the host, and not for a VM. */
#include "vmm/worker/calls.h"

#include <stdlib.h>

#include "common/text.h"
#include "devices/gpu/renderer.h"
#include "host/confine.h"
#include "host/facts.h"
#include "host/vulkan.h"
#include "vmm/engines.h"

static void tether_hold(void *connection)
{
    char byte;
    while (host_channel_read((uv_file)(intptr_t)connection, &byte, 1) > 0)
        continue;
    _Exit(EXIT_SUCCESS);
}

/* A separate thread watches the connection, because a broken engine may block the loop. */
bool worker_call_tether(struct worker_call *call)
{
    uv_thread_t holder;
    uv_file connection = call->request->connection;
    call->request->connection = -1;
    worker_reply(connection, worker_status(call->worker), call->error);
    if (uv_thread_create(&holder, tether_hold, (void *)(intptr_t)connection) != 0)
        call->worker->ending = true;
    return true;
}

/* The worker ends after the reply, because this confinement may forbid system calls that a machine
 * needs. */
static bool confine_and_end(struct worker_call *call, bool has_gpu)
{
    struct worker *worker = call->worker;
    if (worker->machine)
        return error_set(call->error, ERR_WRONG_STATE, "the VM has been started already");
    worker->ending = true;
    return host_confine_calls(&(struct host_needs){.gpu = has_gpu}, &worker->confinement,
                              call->error);
}

bool worker_call_gpus(struct worker_call *call)
{
    if (!confine_and_end(call, true))
        return false;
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
    call->result = json_pack("{so so*}", "gpus", gpus, "gpu_problem",
                             is_usable ? NULL : text_from(problem.message));
    if (!host_vulkan_reaches_cards(&problem))
        json_object_set_new(call->result, "gpu_access_problem", text_from(problem.message));
    return true;
}

bool worker_call_describe(struct worker_call *call)
{
    if (!confine_and_end(call, false))
        return false;
    json_t *hypervisor = host_hypervisor_capabilities();
    json_object_update_new(hypervisor, json_pack("{so*}", "cpuid", host_hypervisor_cpuid()));
    call->result =
        json_pack("{so so}", "confinement", host_confinement_facts(), "hypervisor", hypervisor);
    return true;
}
