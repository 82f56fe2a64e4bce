/* What KVM needs for a GPU's memory, beyond a slot. */
#include <stdlib.h>

#include "devices/bytes.h"
#include "devices/window_limits.h"
#include "vmm/kvm/kvm.h"

enum {
    PREFAULT_MIN = 16 << 20, /* smaller windows, such as Mesa's rings, are often idle */
    PREFAULT_MAX = 1 << 30,  /* for each vCPU, which takes no interrupt meanwhile */
    PREFAULT_STEP = 2 << 20,
};

/* From Linux 6.11, whose headers the build may lack. */
struct prefault_range {
    uint64_t address, size, flags, padding[5];
};

enum { CAP_PRE_FAULT_MEMORY = 236 };
#define PRE_FAULT_MEMORY _IOWR(KVMIO, 0xd5, struct prefault_range)

static bool kernel_is_before(unsigned long major, unsigned long minor)
{
    uv_utsname_t host = {0};
    uv_os_uname(&host);
    char *rest;
    unsigned long own_major = strtoul(host.release, &rest, 10);
    unsigned long own_minor = *rest == '.' ? strtoul(rest + 1, NULL, 10) : 0;
    return own_major != major ? own_major < major : own_minor < minor;
}

/* Whether KVM can honour the guest's PAT. It always does on AMD-V, and never without hardware
 * virtualization. */
static bool can_honour_pat(int device)
{
    int quirks = host_kvm_call_value(device, KVM_CHECK_EXTENSION, KVM_CAP_DISABLE_QUIRKS2);
    return kvm_has_amd_v() ||
           (kvm_has_hardware() && quirks > 0 && quirks & KVM_QUIRK_IGNORE_GUEST_PAT);
}

unsigned kvm_window_limits(void)
{
    int device = host_kvm_open();
    if (device < 0)
        return 0;
    unsigned limits = can_honour_pat(device) ? 0 : WINDOW_CACHES_RAM;
    host_kvm_close(device);
    return limits | (kernel_is_before(6, 13) ? WINDOW_NEEDS_COUNTED_PAGES : 0);
}

bool kvm_can_prefault(const struct kvm *kvm)
{
    return !(kvm->config.fallbacks & ENGINE_NO_EXTRAS) &&
           host_kvm_call_value(kvm->vm, KVM_CHECK_EXTENSION, CAP_PRE_FAULT_MEMORY) > 0;
}

/* Drivers map their memory in small pages, and the guest would take an exit for each as it fills a
 * new window. So the vCPUs first prefault the window together. Windows that are mapped while paused
 * come from a restore and are full already, so they are skipped. */
void kvm_window_mapped(struct kvm *kvm, unsigned number)
{
    bool wanted = kvm->can_prefault && !kvm->paused && kvm->slots[number].size >= PREFAULT_MIN;
    uint64_t most = (uint64_t)kvm->config.cpus * PREFAULT_MAX;
    kvm->unfaulted[number] = wanted ? min_u64(kvm->slots[number].size, most) : 0;
    if (!wanted)
        return;
    __atomic_store_n(&kvm->has_unfaulted, true, __ATOMIC_SEQ_CST);
    for (unsigned index = 0; index < kvm->config.cpus; index++)
        kvm_cpu_interrupt(&kvm->cpus[index]);
}

/* Takes the next range to prefault. Returns false if there is none. */
static bool range_take(struct kvm *kvm, struct prefault_range *range)
{
    uv_mutex_lock(&kvm->lock);
    unsigned number = 0;
    while (number < KVM_SLOTS && !(kvm->slots[number].window && kvm->unfaulted[number]))
        number++;
    bool found = number < KVM_SLOTS;
    if (found) {
        uint64_t size = min_u64(kvm->unfaulted[number], PREFAULT_STEP);
        kvm->unfaulted[number] -= size;
        *range = (struct prefault_range){
            .address = kvm->slots[number].address + kvm->unfaulted[number], .size = size};
    }
    __atomic_store_n(&kvm->has_unfaulted, found, __ATOMIC_SEQ_CST);
    uv_mutex_unlock(&kvm->lock);
    return found;
}

/* Errors are ignored, as the guest then faults the pages in itself. */
bool kvm_window_prefault(struct kvm *kvm, struct kvm_cpu *cpu)
{
    struct prefault_range range;
    if (!__atomic_load_n(&kvm->has_unfaulted, __ATOMIC_SEQ_CST) || !range_take(kvm, &range))
        return false;
    int result;
    do
        result = host_kvm_call(cpu->file, PRE_FAULT_MEMORY, &range);
    while (range.size && (result >= 0 || result == UV_EINTR));
    return true;
}

void kvm_window_explain_fault(struct kvm *kvm, struct error *error)
{
    bool has_windows = false;
    uv_mutex_lock(&kvm->lock);
    for (unsigned number = 0; number < KVM_SLOTS; number++)
        has_windows |= kvm->slots[number].window;
    uv_mutex_unlock(&kvm->lock);
    if (!has_windows)
        return;
    uv_utsname_t host = {0};
    uv_os_uname(&host);
    error_set(error, ERR_ENGINE_FAILED,
              "KVM could not map a page that the guest touched, most likely one of the GPU's "
              "driver, on Linux %s: use a later kernel, or --engine soft",
              host.release);
}
