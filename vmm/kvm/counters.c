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
    {"hypercalls", "hypercalls"},
    {"pf_taken", "page_faults"},
    {"pages_4k", "pages_4k"},
    {"pages_2m", "pages_2m"},
};

/* Adds up the files' values, as all have the same layout. */
static void visit_kernel(const int *files, unsigned count, engine_counter_visitor *visit,
                         void *context)
{
    struct kvm_stats_header header;
    if (!host_kvm_read(files[0], &header, sizeof header, 0))
        return;
    for (uint32_t number = 0; number < header.num_desc; number++) {
        struct {
            uint32_t kind[2], offset, bucket_size; /* as in struct kvm_stats_desc */
            char name[32];
        } entry;
        uint64_t offset =
            header.desc_offset + number * (sizeof(struct kvm_stats_desc) + header.name_size);
        if (!host_kvm_read(files[0], &entry, sizeof entry, offset))
            return;
        for (size_t i = 0; i < sizeof kernel_names / sizeof *kernel_names; i++) {
            if (strncmp(entry.name, kernel_names[i].kernel, sizeof entry.name) != 0)
                continue;
            uint64_t total = 0, value;
            for (unsigned index = 0; index < count; index++)
                if (host_kvm_read(files[index], &value, sizeof value,
                                  header.data_offset + entry.offset))
                    total += value;
            visit(context, kernel_names[i].ours, total);
        }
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
    int files[ENGINE_MAX_CPUS] = {0};
    for (unsigned index = 0; index < kvm->config.cpus; index++)
        files[index] = kvm->cpus[index].stats_file;
    visit_kernel(files, kvm->config.cpus, visit, context);
    visit_kernel(&kvm->stats_file, 1, visit, context);
}
