/* Doorbells by ioeventfd: the kernel notes the guest's write and lets it go on, and a thread here
 * passes the write to the device. A doorbell is bound after its first write, which exits. */
#include "vmm/kvm/kvm.h"

static int binding_change(struct kvm *kvm, const struct kvm_doorbell *bell, uint32_t flags)
{
    /* With no length it matches any write, and Intel CPUs skip decoding the instruction. */
    struct kvm_ioeventfd binding = {.addr = bell->address, .fd = bell->file, .flags = flags};
    return host_kvm_call(kvm->vm, KVM_IOEVENTFD, &binding);
}

/* A bell keeps its address for good, as a ring may still be on its way when it is unbound. */
static struct kvm_doorbell *bell_for(struct kvm_doorbells *bells, uint64_t address)
{
    for (unsigned number = 1; number < bells->opened; number++)
        if (bells->all[number].address == address)
            return &bells->all[number];
    int file =
        bells->opened < KVM_DOORBELLS ? host_kvm_bell_open(bells->waiter, bells->opened) : -1;
    if (file < 0)
        return NULL;
    bells->all[bells->opened] = (struct kvm_doorbell){.address = address, .file = file};
    return &bells->all[bells->opened++];
}

void kvm_doorbell_bind(struct kvm *kvm, uint64_t address)
{
    struct kvm_doorbells *bells = &kvm->doorbells;
    const struct engine_bus *bus = &kvm->config.bus;
    if (!bells->started || !bus->is_doorbell(bus->machine, address))
        return;
    uv_mutex_lock(&kvm->lock);
    /* Where binding fails, writes keep exiting. The device may have moved before we had the lock.
     */
    struct kvm_doorbell *bell = bell_for(bells, address);
    if (bell && !bell->bound && bus->is_doorbell(bus->machine, address))
        bell->bound = binding_change(kvm, bell, 0) >= 0;
    uv_mutex_unlock(&kvm->lock);
}

void kvm_forget_doorbells(struct engine *engine)
{
    struct kvm *kvm = kvm_of(engine);
    uv_mutex_lock(&kvm->lock);
    for (unsigned number = 0; number < kvm->doorbells.opened; number++) {
        struct kvm_doorbell *bell = &kvm->doorbells.all[number];
        if (bell->bound)
            binding_change(kvm, bell, KVM_IOEVENTFD_FLAG_DEASSIGN);
        bell->bound = false;
    }
    uv_mutex_unlock(&kvm->lock);
}

/* Devices count on silence while no vCPU runs, so a late write waits for the next run. */
static void serve(void *argument)
{
    struct kvm *kvm = argument;
    struct kvm_doorbells *bells = &kvm->doorbells;
    const struct engine_bus *bus = &kvm->config.bus;
    for (bool ending = false; !ending;) {
        int number = host_kvm_bell_wait(bells->waiter);
        uv_mutex_lock(&bells->serving);
        while (!bells->cpus_running && !bells->ending)
            uv_cond_wait(&bells->changed, &bells->serving);
        ending = bells->ending;
        if (!ending && number > 0) {
            uint64_t address = bells->all[number].address;
            __atomic_store_n(&bells->rung, bells->rung + 1, __ATOMIC_RELAXED);
            if (bus->is_doorbell(bus->machine, address))
                bus->mmio_write(bus->machine, address, 2, 0);
        }
        uv_mutex_unlock(&bells->serving);
    }
}

void kvm_doorbells_count_cpu(struct kvm *kvm, int change)
{
    struct kvm_doorbells *bells = &kvm->doorbells;
    if (!bells->started)
        return;
    uv_mutex_lock(&bells->serving);
    bells->cpus_running += change;
    uv_cond_signal(&bells->changed);
    uv_mutex_unlock(&bells->serving);
}

bool kvm_doorbells_start(struct kvm *kvm, struct error *error)
{
    struct kvm_doorbells *bells = &kvm->doorbells;
    if (!kvm->config.bus.is_doorbell || !x86_model_has(kvm->config.model, X86_FEATURE_IOEVENTFD))
        return true;
    bells->waiter = host_kvm_waiter_open();
    bells->all[0].file = host_kvm_bell_open(bells->waiter, 0);
    bells->opened = 1;
    uv_mutex_init(&bells->serving);
    uv_cond_init(&bells->changed);
    int result = bells->all[0].file;
    if (result >= 0)
        result = uv_thread_create(&bells->thread, serve, kvm);
    bells->started = result >= 0;
    return kvm_check(result, "get a thread for doorbells", error);
}

void kvm_doorbells_stop(struct kvm *kvm)
{
    struct kvm_doorbells *bells = &kvm->doorbells;
    if (!bells->opened)
        return;
    if (bells->started) {
        uv_mutex_lock(&bells->serving);
        bells->ending = true;
        uv_cond_signal(&bells->changed);
        uv_mutex_unlock(&bells->serving);
        host_kvm_bell_ring(bells->all[0].file);
        uv_thread_join(&bells->thread);
    }
    for (unsigned number = 0; number < bells->opened; number++)
        host_kvm_close(bells->all[number].file);
    host_kvm_close(bells->waiter);
    uv_cond_destroy(&bells->changed);
    uv_mutex_destroy(&bells->serving);
}
