/* Doorbells by ioeventfd. */
#include "vmm/kvm/kvm.h"

static int binding_change(struct kvm *kvm, unsigned number, uint64_t address, uint32_t flags)
{
    /* With no length it matches any write, and Intel CPUs skip decoding the instruction. */
    int file = kvm->doorbells.all[number].file;
    struct kvm_ioeventfd binding = {
        .addr = address, .fd = file < 0 ? kvm->bells[number] : file, .flags = flags};
    return host_kvm_call(kvm->vm, KVM_IOEVENTFD, &binding);
}

static bool bell_bind(struct engine *engine, unsigned number, uint64_t address)
{
    struct kvm *kvm = kvm_of(engine);
    if (kvm->bells[number] < 0 && kvm->doorbells.all[number].file < 0)
        kvm->bells[number] = host_kvm_bell_open(kvm->bell_waiter, number);
    return binding_change(kvm, number, address, 0) >= 0;
}

static void bell_unbind(struct engine *engine, unsigned number, uint64_t address)
{
    binding_change(kvm_of(engine), number, address, KVM_IOEVENTFD_FLAG_DEASSIGN);
}

static int bell_wait(struct engine *engine)
{
    return host_kvm_bell_wait(kvm_of(engine)->bell_waiter);
}

static void interrupt_wait(struct engine *engine)
{
    host_kvm_bell_ring(kvm_of(engine)->bells[0]);
}

void kvm_forget_doorbells(struct engine *engine)
{
    doorbells_forget(&kvm_of(engine)->doorbells);
}

bool kvm_doorbells_start(struct kvm *kvm, struct error *error)
{
    static const struct doorbells_ops ops = {bell_bind, bell_unbind, bell_wait, interrupt_wait,
                                             .takes_files = true};
    if (!doorbells_wanted(&kvm->config))
        return true;
    kvm->has_bells = true;
    kvm->bell_waiter = host_kvm_waiter_open();
    for (unsigned number = 0; number < DOORBELLS_MAX; number++)
        kvm->bells[number] = number ? -1 : host_kvm_bell_open(kvm->bell_waiter, 0);
    return kvm_check(kvm->bells[0], "wait for doorbells", error) &&
           doorbells_start(&kvm->doorbells, &ops, &kvm->engine, &kvm->config.bus, error);
}

void kvm_doorbells_stop(struct kvm *kvm)
{
    if (!kvm->has_bells)
        return;
    doorbells_stop(&kvm->doorbells);
    for (unsigned number = 0; number < DOORBELLS_MAX; number++)
        host_kvm_close(kvm->bells[number]);
    host_kvm_close(kvm->bell_waiter);
}
