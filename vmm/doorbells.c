#include "vmm/doorbells.h"

#include "vmm/x86/model.h"

bool doorbells_wanted(const struct engine_config *config)
{
    return config->bus.is_doorbell && x86_model_has(config->model, X86_FEATURE_IOEVENTFD);
}

/* A bell keeps its address for good, as a ring may still be on its way when it is unbound. */
static unsigned number_for(struct doorbells *bells, uint64_t address)
{
    for (unsigned number = 1; number < bells->count; number++)
        if (bells->all[number].address == address)
            return number;
    if (bells->count == DOORBELLS_MAX)
        return 0;
    bells->all[bells->count].address = address;
    return bells->count++;
}

static bool can_bind(const struct doorbells *bells, uint64_t address, int *file)
{
    const struct engine_bus *bus = &bells->bus;
    return bus->is_doorbell(bus->machine, address, file) && (*file < 0 || bells->ops->takes_files);
}

void doorbells_note_write(struct doorbells *bells, uint64_t address)
{
    int file;
    if (!bells->started || !can_bind(bells, address, &file))
        return;
    uv_mutex_lock(&bells->binding);
    unsigned number = number_for(bells, address);
    struct doorbell *bell = &bells->all[number];
    /* The device may have moved before we had the lock. */
    if (number && !bell->bound && can_bind(bells, address, &bell->file))
        bell->bound = bells->ops->bind(bells->engine, number, address);
    uv_mutex_unlock(&bells->binding);
}

void doorbells_forget(struct doorbells *bells)
{
    if (!bells->started)
        return;
    uv_mutex_lock(&bells->binding);
    for (unsigned number = 1; number < bells->count; number++) {
        struct doorbell *bell = &bells->all[number];
        if (bell->bound)
            bells->ops->unbind(bells->engine, number, bell->address);
        bell->bound = false;
    }
    uv_mutex_unlock(&bells->binding);
}

/* Devices expect no accesses while no vCPU runs, so a late write waits until one runs again. */
static void serve(void *argument)
{
    struct doorbells *bells = argument;
    const struct engine_bus *bus = &bells->bus;
    for (bool ending = false; !ending;) {
        int number = bells->ops->wait(bells->engine);
        uv_mutex_lock(&bells->serving);
        while (!bells->cpus_running && !bells->ending)
            uv_cond_wait(&bells->changed, &bells->serving);
        ending = bells->ending;
        if (!ending && number > 0) {
            uint64_t address = bells->all[number].address;
            __atomic_store_n(&bells->rung, bells->rung + 1, __ATOMIC_RELAXED);
            int file;
            if (bus->is_doorbell(bus->machine, address, &file) && file < 0)
                bus->mmio_write(bus->machine, address, 2, 0);
        }
        uv_mutex_unlock(&bells->serving);
    }
}

void doorbells_count_cpu(struct doorbells *bells, int change)
{
    if (!bells->started)
        return;
    uv_mutex_lock(&bells->serving);
    bells->cpus_running += change;
    uv_cond_signal(&bells->changed);
    uv_mutex_unlock(&bells->serving);
}

static void locks_destroy(struct doorbells *bells)
{
    uv_cond_destroy(&bells->changed);
    uv_mutex_destroy(&bells->serving);
    uv_mutex_destroy(&bells->binding);
}

bool doorbells_start(struct doorbells *bells, const struct doorbells_ops *ops,
                     struct engine *engine, const struct engine_bus *bus, struct error *error)
{
    *bells = (struct doorbells){.ops = ops, .engine = engine, .bus = *bus, .count = 1};
    uv_mutex_init(&bells->binding);
    uv_mutex_init(&bells->serving);
    uv_cond_init(&bells->changed);
    bells->started = uv_thread_create(&bells->thread, serve, bells) == 0;
    if (!bells->started)
        locks_destroy(bells);
    return bells->started ||
           error_set(error, ERR_OUT_OF_RESOURCES, "the host cannot start a thread for doorbells");
}

void doorbells_stop(struct doorbells *bells)
{
    if (!bells->started)
        return;
    uv_mutex_lock(&bells->serving);
    bells->ending = true;
    uv_cond_signal(&bells->changed);
    uv_mutex_unlock(&bells->serving);
    bells->ops->interrupt_wait(bells->engine);
    uv_thread_join(&bells->thread);
    doorbells_forget(bells);
    locks_destroy(bells);
    bells->started = false;
}
