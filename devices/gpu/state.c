/* A renderer's saved state: the card, each context's objects, the blobs, and then the rings that
 * lie in those. */
#include "devices/gpu/state.h"

#include <stdlib.h>

#include "devices/bytes.h"
#include "devices/gpu/call.h"
#include "devices/state_codec.h"

enum { PATIENCE_SECONDS = 30 };

bool gpu_state_fail(struct state *state, enum error_code code, const char *cause)
{
    struct error error;
    error_set(&error, code, "%s", cause);
    state_fail(state, &error);
    return false;
}

bool gpu_list_state(struct state *state, uint32_t tag, struct wire_bytes *list, size_t unit,
                    uint64_t limit)
{
    uint64_t size = list->size;
    state_u64(state, tag, &size);
    if (!state_check(state, size <= limit * unit && size % unit == 0, "the size of a GPU list"))
        return false;
    if (state_loading(state) && !(list->bytes = calloc(1, size + 1)))
        return gpu_state_fail(state, ERR_OUT_OF_MEMORY, "out of memory");
    if (state_loading(state))
        list->size = list->capacity = size;
    if (size)
        state_bulk(state, tag + 1, list->bytes, size);
    return state_ok(state);
}

/* The guest has been told the card's limits and memory types, and has laid out its memory as this
 * driver asked. Another card of the same model will do. */
static bool card_state(const struct gpu_adapter *adapter, struct state *state)
{
    struct gpu_card card = *adapter->card;
    const VkPhysicalDeviceProperties *properties = &adapter->properties;
    uint32_t now[] = {properties->vendorID, properties->deviceID, properties->driverVersion};
    uint32_t saved[] = {now[0], now[1], now[2]};
    state_bytes(state, 1, card.name, sizeof card.name);
    state_bytes(state, 2, card.driver, sizeof card.driver);
    state_bytes(state, 3, saved, sizeof saved);
    card.name[sizeof card.name - 1] = card.driver[sizeof card.driver - 1] = 0;
    if (!strcmp(card.name, adapter->card->name) && !strcmp(card.driver, adapter->card->driver) &&
        !memcmp(saved, now, sizeof now))
        return true;
    struct error error;
    error_set(&error, ERR_GPU_MISMATCH,
              "the guest's programs were saved on %s with the driver %s, and cannot go on on %s "
              "with the driver %s: restore the VM on the same kind of GPU and driver",
              card.name, card.driver, adapter->card->name, adapter->card->driver);
    state_fail(state, &error);
    return false;
}

/* Takes the context's `work` lock once its commands are over and the GPU is idle. */
static bool context_settle(struct gpu_context *context, uint64_t deadline)
{
    for (; uv_hrtime() < deadline; uv_sleep(1)) {
        if (uv_mutex_trylock(&context->work))
            continue;
        bool idle = !context->compiling;
        for (unsigned i = 0; i < GPU_MAX_DEVICES; i++) {
            struct gpu_device *device = context->devices[i];
            idle = idle && (!device || gpu_device_wait(device, device->submitted, 0));
            if (device && device->lost) {
                uv_mutex_lock(&context->renderer->lock);
                gpu_context_kill(context, GPU_LOST_MESSAGE);
                uv_mutex_unlock(&context->renderer->lock);
            }
        }
        if (idle || context->dead)
            return true;
        uv_mutex_unlock(&context->work);
    }
    return false;
}

struct part {
    struct venus_call call;
    const struct wire_bytes *commands;
    uv_thread_t thread;
    bool started, good;
};

static void part_run(void *argument)
{
    struct part *part = argument;
    size_t done;
    uv_mutex_lock(&part->call.context->work);
    part->good = venus_call_run(&part->call, part->commands->bytes, part->commands->size, &done);
    uv_mutex_unlock(&part->call.context->work);
    venus_call_free(&part->call);
}

/* Side by side. */
static bool parts_run(struct gpu_context *context, const struct wire_bytes *commands,
                      unsigned count, struct state *state)
{
    struct part parts[GPU_LANES];
    uv_mutex_unlock(&context->work);
    for (unsigned i = 0; i < count; i++) {
        parts[i] =
            (struct part){.call = venus_call_of(context, WIRE_RESTORE), .commands = &commands[i]};
        parts[i].started = gpu_thread_start(&parts[i].thread, part_run, &parts[i]);
    }
    for (struct part *part = parts; part < parts + count; part++) {
        struct error *error = &part->call.decoder.error;
        if (part->started)
            uv_thread_join(&part->thread);
        else
            gpu_need(&part->call, false, "the host has no more threads");
        if (!part->good) {
            error_prefix(error, "cannot rebuild what \"%s\" has on the GPU", context->name);
            gpu_state_fail(state, ERR_GPU_FAILED, error->message);
        }
    }
    uv_mutex_lock(&context->work);
    for (unsigned i = 0; i < GPU_MAX_DEVICES; i++)
        if (context->devices[i])
            gpu_device_wait(context->devices[i], context->devices[i]->submitted, UINT64_MAX);
    return state_ok(state);
}

static void objects_state(struct gpu_context *context, struct state *state)
{
    struct wire_bytes script[GPU_SCRIPT_PARTS] = {0};
    if (!card_state(&context->renderer->adapter, state))
        return;
    if (!state_loading(state) && !gpu_script_write(context, script))
        gpu_state_fail(state, ERR_OUT_OF_MEMORY, "out of memory");
    for (unsigned i = 0; i < GPU_SCRIPT_PARTS && state_enter(state, 4, i); i++) {
        gpu_list_state(state, 1, &script[i], 1, GPU_OVERHEAD_LIMIT);
        state_leave(state);
    }
    if (state_loading(state) && state_ok(state) && parts_run(context, script, 1, state) &&
        parts_run(context, script + 1, GPU_LANES, state))
        parts_run(context, script + 1 + GPU_LANES, 1, state);
    for (unsigned i = 0; i < GPU_SCRIPT_PARTS; i++)
        wire_bytes_free(&script[i]);
    if (state_ok(state) && state_enter(state, 6, 0)) {
        gpu_contents_state(context, state);
        state_leave(state);
    }
}

/* Loading passes no context, and makes it. */
static void context_state(struct gpu_renderer *renderer, struct gpu_context *context,
                          struct state *state)
{
    uint32_t id = context ? context->entry.id : 0;
    char name[sizeof context->name] = "";
    bool dead = context && context->dead;
    if (context)
        memcpy(name, context->name, sizeof name);
    state_u32(state, 1, &id);
    state_bytes(state, 2, name, sizeof name);
    state_bool(state, 3, &dead);
    if (!context) {
        if (!state_check(state, gpu_context_create(renderer, id, name, sizeof name),
                         "a GPU context"))
            return;
        context = gpu_table_find(&renderer->contexts, id);
        context->dead = dead;
        uv_mutex_lock(&context->work);
    }
    if (!dead && (state_loading(state) || context->objects.count) && state_enter(state, 4, 0)) {
        objects_state(context, state);
        state_leave(state);
    }
    if (state_loading(state))
        uv_mutex_unlock(&context->work);
}

void gpu_renderer_state(struct gpu_renderer *renderer, struct state *state)
{
    void **contexts = gpu_table_list(&renderer->contexts);
    uint64_t deadline = uv_hrtime() + PATIENCE_SECONDS * 1000000000ull;
    size_t settled = 0;
    if (!contexts) {
        gpu_state_fail(state, ERR_OUT_OF_MEMORY, "out of memory");
        return;
    }
    while (contexts[settled] && context_settle(contexts[settled], deadline))
        settled++;
    if (contexts[settled]) {
        struct error error;
        error_set(&error, ERR_GPU_BUSY,
                  "the GPU is still working for \"%s\" after %d s: try again later",
                  ((struct gpu_context *)contexts[settled])->name, PATIENCE_SECONDS);
        state_fail(state, &error);
    }
    bool loading = state_loading(state);
    for (uint32_t i = 0; state_ok(state) && (loading || contexts[i]) && state_enter(state, 1, i);
         i++) {
        context_state(renderer, loading ? NULL : contexts[i], state);
        state_leave(state);
    }
    if (state_ok(state) && state_enter(state, 2, 0)) {
        uv_mutex_lock(&renderer->lock);
        gpu_transport_state(renderer, state);
        uv_mutex_unlock(&renderer->lock);
        state_leave(state);
    }
    renderer->borrowed = NULL;
    while (settled--)
        uv_mutex_unlock(&((struct gpu_context *)contexts[settled])->work);
    free(contexts);
}
