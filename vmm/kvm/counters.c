/* Exits that reached Berth, and the kernel's own counts of those that did not. */
#include <string.h>

#include "vmm/kvm/kvm.h"

static const char *const own_names[KVM_COUNTERS] = {
    [KVM_COUNT_PORT] = "exits_port",
    [KVM_COUNT_MMIO] = "exits_mmio",
    [KVM_COUNT_MSR] = "exits_msr",
    [KVM_COUNT_EOI] = "exits_level_eoi",
    [KVM_COUNT_INTERRUPT_WINDOW] = "exits_interrupt_window",
    [KVM_COUNT_KICK] = "exits_kick",
};

static const struct {
    const char *kernel, *ours;
} kernel_names[] = {
    {"exits", "exits"},
    {"halt_exits", "halts"},
    {"halt_attempted_poll", "halt_polls"},
    {"halt_successful_poll", "halt_polls_successful"},
    {"irq_injections", "interrupts"},
};

/* Every vCPU's file has the same layout. */
static uint64_t kernel_total(const struct kvm *kvm, uint64_t offset)
{
    uint64_t total = 0, value;
    for (unsigned index = 0; index < kvm->config.cpus; index++)
        if (host_kvm_read(kvm->cpus[index].stats_file, &value, sizeof value, offset))
            total += value;
    return total;
}

static void visit_kernel(const struct kvm *kvm, engine_counter_visitor *visit, void *context)
{
    int file = kvm->cpus[0].stats_file;
    struct kvm_stats_header header;
    if (!host_kvm_read(file, &header, sizeof header, 0))
        return;
    for (uint32_t number = 0; number < header.num_desc; number++) {
        struct {
            uint32_t kind[2], offset, bucket_size; /* as in struct kvm_stats_desc */
            char name[32];
        } entry;
        uint64_t offset =
            header.desc_offset + number * (sizeof(struct kvm_stats_desc) + header.name_size);
        if (!host_kvm_read(file, &entry, sizeof entry, offset))
            return;
        for (size_t i = 0; i < sizeof kernel_names / sizeof *kernel_names; i++)
            if (!strncmp(entry.name, kernel_names[i].kernel, sizeof entry.name))
                visit(context, kernel_names[i].ours,
                      kernel_total(kvm, header.data_offset + entry.offset));
    }
}

void kvm_counters(struct engine *engine, engine_counter_visitor *visit, void *context)
{
    const struct kvm *kvm = kvm_of(engine);
    for (unsigned counter = 0; counter < KVM_COUNTERS; counter++) {
        uint64_t total = 0;
        for (unsigned index = 0; index < kvm->config.cpus; index++)
            total += __atomic_load_n(&kvm->cpus[index].counters[counter], __ATOMIC_RELAXED);
        visit(context, own_names[counter], total);
    }
    visit(context, "doorbells", __atomic_load_n(&kvm->doorbells.rung, __ATOMIC_RELAXED));
    visit_kernel(kvm, visit, context);
}
