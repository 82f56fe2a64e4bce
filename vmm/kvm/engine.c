/* Making a KVM virtual machine, and giving it interrupts. */
#include <cpuid.h>
#include <stdlib.h>

#include "vmm/kvm/kvm.h"

/* Four pages that Intel CPUs without unrestricted guests need, below the firmware's flash. */
#define IDENTITY_MAP_ADDRESS 0xfeffc000u

bool kvm_check(int result, const char *what, struct error *error)
{
    return result >= 0 ||
           error_set(error, ERR_ENGINE_FAILED, "KVM could not %s: %s", what, uv_strerror(result));
}

static int device_open(struct error *error)
{
    static const int needed[] = {
        KVM_CAP_SPLIT_IRQCHIP,   KVM_CAP_IMMEDIATE_EXIT, KVM_CAP_X86_USER_SPACE_MSR,
        KVM_CAP_VCPU_ATTRIBUTES, KVM_CAP_XSAVE,          KVM_CAP_HALT_POLL,
    };
    int device = host_kvm_open();
    if (device < 0) {
        error_set(error, ERR_ENGINE_UNAVAILABLE, "cannot open /dev/kvm: %s; %s",
                  uv_strerror(device),
                  device == UV_EACCES ? "add this user to the group kvm"
                                      : "turn on VT-x or AMD-V, or nested virtualization");
        return -1;
    }
    for (size_t i = 0; i < sizeof needed / sizeof *needed; i++) {
        if (host_kvm_call_value(device, KVM_CHECK_EXTENSION, needed[i]) <= 0) {
            error_set(error, ERR_ENGINE_UNAVAILABLE,
                      "KVM lacks capability %d; it takes Linux 5.16 or later", needed[i]);
            host_kvm_close(device);
            return -1;
        }
    }
    return device;
}

bool kvm_has_amd_v(void)
{
    enum { SVM = 1 << 2 };
    unsigned eax, ebx, ecx = 0, edx;
    __get_cpuid(0x80000001, &eax, &ebx, &ecx, &edx);
    return ecx & SVM;
}

bool kvm_has_hardware(void)
{
    enum { VMX = 1 << 5 };
    unsigned eax, ebx, ecx = 0, edx;
    __get_cpuid(1, &eax, &ebx, &ecx, &edx);
    return ecx & VMX || kvm_has_amd_v();
}

static bool probe(struct error *why_not)
{
    int device = device_open(why_not);
    host_kvm_close(device);
    if (device < 0)
        return false;
    return kvm_has_hardware() ||
           error_set(why_not, ERR_ENGINE_UNAVAILABLE,
                     "/dev/kvm works without VT-x or AMD-V here (as PVM does), which runs a stock "
                     "kernel too slowly to boot");
}

static bool capability_enable(struct kvm *kvm, uint32_t number, uint64_t argument, const char *what,
                              struct error *error)
{
    struct kvm_enable_cap capability = {.cap = number, .args = {argument}};
    return kvm_check(host_kvm_call(kvm->vm, KVM_ENABLE_CAP, &capability), what, error);
}

/* Quirks are disabled one at a time, because a kernel that does not know one bit refuses all. */
static bool quirk_disable(struct kvm *kvm, uint64_t quirk)
{
    struct kvm_enable_cap capability = {.cap = KVM_CAP_DISABLE_QUIRKS2, .args = {quirk}};
    return host_kvm_call(kvm->vm, KVM_ENABLE_CAP, &capability) >= 0;
}

static void quirks_disable(struct kvm *kvm)
{
    /* With this quirk, deleting one slot drops the mappings of all. Linux 6.12 can disable it. */
    quirk_disable(kvm, KVM_QUIRK_SLOT_ZAP_ALL);
    /* With this quirk, Intel hosts cache a GPU's memory whatever the guest asks for. Linux 6.16 can
     * disable it. VMs without a GPU keep it, as some Xeons are slow at an uncached frame buffer. */
    if (kvm->config.has_gpu)
        quirk_disable(kvm, KVM_QUIRK_IGNORE_GUEST_PAT);
}

static bool exits_choose(struct kvm *kvm, struct error *error)
{
    const uint64_t msr_exits =
        KVM_MSR_EXIT_REASON_UNKNOWN | KVM_MSR_EXIT_REASON_INVAL | KVM_MSR_EXIT_REASON_FILTER;
    if (!capability_enable(kvm, KVM_CAP_X86_USER_SPACE_MSR, msr_exits, "pass MSRs on", error))
        return false;
    if (!kvm_msrs_divert(kvm, error))
        return false;
    if (!capability_enable(kvm, KVM_CAP_EXIT_ON_EMULATION_FAILURE, 1, "pass instructions on",
                           error))
        return false;
    return x86_model_has(kvm->config.model, X86_FEATURE_HALT_POLLING) ||
           capability_enable(kvm, KVM_CAP_HALT_POLL, 0, "stop halt polling", error);
}

static bool vm_create(struct kvm *kvm, struct error *error)
{
    do
        kvm->vm = host_kvm_call_value(kvm->device, KVM_CREATE_VM, 0);
    while (kvm->vm == UV_EINTR);
    if (!kvm_check(kvm->vm, "create a VM", error))
        return false;
    kvm->stats_file = host_kvm_call(kvm->vm, KVM_GET_STATS_FD, NULL);
    quirks_disable(kvm);
    if (!exits_choose(kvm, error))
        return false;
    uint64_t identity_map = IDENTITY_MAP_ADDRESS;
    if (!kvm_check(host_kvm_call(kvm->vm, KVM_SET_IDENTITY_MAP_ADDR, &identity_map),
                   "place its identity map", error))
        return false;
    if (!kvm_check(host_kvm_call_value(kvm->vm, KVM_SET_TSS_ADDR, identity_map + 4096),
                   "place its task state", error))
        return false;
    return capability_enable(kvm, KVM_CAP_SPLIT_IRQCHIP, KVM_IOAPIC_PINS, "create local APICs",
                             error);
}

static bool cpu_create(struct kvm *kvm, unsigned index, struct error *error)
{
    struct kvm_cpu *cpu = &kvm->cpus[index];
    cpu->file = host_kvm_call_value(kvm->vm, KVM_CREATE_VCPU, index);
    if (!kvm_check(cpu->file, "create a vCPU", error))
        return false;
    cpu->stats_file = host_kvm_call(cpu->file, KVM_GET_STATS_FD, NULL);
    cpu->run = host_kvm_map(cpu->file, kvm->run_size);
    if (!cpu->run)
        return kvm_check(UV_ENOMEM, "map a vCPU", error);
    if (!kvm_cpuid_set(kvm, index, error))
        return false;
    struct x86_cpu_state state;
    x86_cpu_state_reset(&state, kvm->config.model, index);
    return kvm_set_cpu(&kvm->engine, index, &state, error);
}

static void destroy(struct engine *engine)
{
    struct kvm *kvm = kvm_of(engine);
    kvm_doorbells_stop(kvm);
    for (unsigned number = 0; number < KVM_SLOTS; number++)
        free(kvm->written[number]);
    for (unsigned index = 0; index < kvm->config.cpus; index++) {
        host_kvm_unmap(kvm->cpus[index].run, kvm->run_size);
        host_kvm_close(kvm->cpus[index].stats_file);
        host_kvm_close(kvm->cpus[index].file);
    }
    host_kvm_close(kvm->stats_file);
    host_kvm_close(kvm->vm);
    host_kvm_close(kvm->device);
    uv_mutex_destroy(&kvm->lock);
    free(kvm);
}

static bool populate(struct kvm *kvm, struct error *error)
{
    kvm->device = device_open(error);
    if (kvm->device < 0 || !kvm_cpuid_check(kvm, error) || !vm_create(kvm, error))
        return false;
    kvm->can_prefault = kvm_can_prefault(kvm);
    kvm->run_size = host_kvm_call(kvm->device, KVM_GET_VCPU_MMAP_SIZE, NULL);
    kvm->has_xcr0 = host_kvm_call_value(kvm->device, KVM_CHECK_EXTENSION, KVM_CAP_XCRS) > 0;
    for (unsigned index = 0; index < kvm->config.cpus; index++)
        if (!cpu_create(kvm, index, error))
            return false;
    return kvm_clock_init(kvm, error) && kvm_doorbells_start(kvm, error);
}

static struct engine *create(const struct engine_config *config, struct error *error)
{
    struct kvm *kvm = calloc(1, sizeof *kvm);
    if (!kvm || uv_mutex_init(&kvm->lock)) {
        free(kvm);
        error_set(error, ERR_OUT_OF_MEMORY, "no memory for the kvm engine");
        return NULL;
    }
    kvm->engine.ops = &kvm_engine;
    kvm->config = *config;
    kvm->vm = kvm->stats_file = -1;
    for (unsigned index = 0; index < config->cpus; index++)
        kvm->cpus[index].file = kvm->cpus[index].stats_file = -1;
    if (populate(kvm, error))
        return &kvm->engine;
    destroy(&kvm->engine);
    return NULL;
}

static void send_msi(struct engine *engine, struct engine_msi msi)
{
    struct kvm_msi message = {.address_lo = (uint32_t)msi.address, .data = msi.data};
    if (msi.address >> 20 == 0xfee)
        host_kvm_call(kvm_of(engine)->vm, KVM_SIGNAL_MSI, &message);
}

/* Only level-triggered routes matter, and a change waits for every vCPU: pass on no other. */
static void set_ioapic_routes(struct engine *engine, const struct engine_msi *routes,
                              unsigned count)
{
    enum { LEVEL_TRIGGERED = 1 << 15 };
    struct kvm *kvm = kvm_of(engine);
    struct {
        uint32_t count, flags; /* as in struct kvm_irq_routing */
        struct kvm_irq_routing_entry entries[KVM_IOAPIC_PINS];
    } table = {0};
    bool changed = false;
    uv_mutex_lock(&kvm->lock);
    for (unsigned pin = 0; pin < KVM_IOAPIC_PINS; pin++) {
        struct engine_msi route = {0};
        if (pin < count && routes[pin].data & LEVEL_TRIGGERED) {
            route = routes[pin];
            table.entries[table.count++] = (struct kvm_irq_routing_entry){
                .gsi = pin,
                .type = KVM_IRQ_ROUTING_MSI,
                .u.msi = {.address_lo = (uint32_t)route.address, .data = route.data},
            };
        }
        changed |= route.address != kvm->routes[pin].address || route.data != kvm->routes[pin].data;
        kvm->routes[pin] = route;
    }
    if (changed)
        host_kvm_call(kvm->vm, KVM_SET_GSI_ROUTING, &table);
    uv_mutex_unlock(&kvm->lock);
}

const struct engine_ops kvm_engine = {
    .name = "kvm",
    .probe = probe,
    .limit_features = kvm_limit_features,
    .window_limits = kvm_window_limits,
    .create = create,
    .destroy = destroy,
    .map = kvm_map,
    .unmap = kvm_unmap,
    .has_costly_log = true,
    .wants_huge_pages = true,
    .track_writes = kvm_track_writes,
    .collect_writes = kvm_collect_writes,
    .forget_doorbells = kvm_forget_doorbells,
    .run = kvm_run_cpu,
    .kick = kvm_kick,
    .send_msi = send_msi,
    .set_pic_output = kvm_set_pic_output,
    .set_ioapic_routes = set_ioapic_routes,
    .pause = kvm_pause,
    .resume = kvm_resume,
    .get_clock = kvm_get_clock,
    .set_clock = kvm_set_clock,
    .get_cpu = kvm_get_cpu,
    .set_cpu = kvm_set_cpu,
    .counters = kvm_counters,
};
