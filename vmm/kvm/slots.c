/* A KVM virtual machine's memory, and the log of the pages that it writes. */
#include <stdlib.h>

#include "vmm/kvm/kvm.h"
#include "vmm/memory/own_writes.h"
#include "vmm/x86/access.h"

static int slot_set(struct kvm *kvm, unsigned number, struct engine_slot slot, uint32_t flags)
{
    if (number == KVM_SLOTS)
        return UV_ENOSPC;
    struct kvm_userspace_memory_region region = {
        .slot = number,
        .flags = flags | (slot.read_only ? KVM_MEM_READONLY : 0),
        .guest_phys_addr = slot.address,
        .memory_size = slot.size,
        .userspace_addr = (uintptr_t)slot.host,
    };
    int result = host_kvm_call(kvm->vm, KVM_SET_USER_MEMORY_REGION, &region);
    if (result >= 0)
        kvm->slots[number] = slot;
    return result;
}

/* The engine's own writes to RAM are always noted, so that the log can start at any moment. */
static int slot_add(struct kvm *kvm, unsigned number, const struct engine_slot *slot)
{
    bool is_ram = !slot->read_only && !slot->window;
    uint64_t *written = is_ram ? calloc(own_writes_words(slot), sizeof *written) : NULL;
    int result = is_ram && !written ? UV_ENOMEM : slot_set(kvm, number, *slot, 0);
    if (result >= 0)
        kvm->written[number] = written;
    else
        free(written);
    return result;
}

/* KVM_SLOTS if there is none. */
static unsigned slot_at(const struct kvm *kvm, uint64_t address)
{
    unsigned number = 0;
    while (number < KVM_SLOTS &&
           !(kvm->slots[number].size && kvm->slots[number].address == address))
        number++;
    return number;
}

bool kvm_map(struct engine *engine, const struct engine_slot *slot, struct error *error)
{
    struct kvm *kvm = kvm_of(engine);
    uv_mutex_lock(&kvm->lock);
    unsigned number = 0;
    while (number < KVM_SLOTS && kvm->slots[number].size)
        number++;
    int result = slot_add(kvm, number, slot);
    if (result >= 0 && slot->window)
        kvm_window_mapped(kvm, number);
    uv_mutex_unlock(&kvm->lock);
    return kvm_check(result, "map guest memory", error);
}

void kvm_unmap(struct engine *engine, uint64_t address)
{
    struct kvm *kvm = kvm_of(engine);
    uv_mutex_lock(&kvm->lock);
    unsigned number = slot_at(kvm, address);
    if (slot_set(kvm, number, (struct engine_slot){0}, 0) >= 0) {
        free(kvm->written[number]);
        kvm->written[number] = NULL;
    }
    uv_mutex_unlock(&kvm->lock);
}

bool kvm_track_writes(struct engine *engine, uint64_t address, bool on, struct error *error)
{
    struct kvm *kvm = kvm_of(engine);
    uv_mutex_lock(&kvm->lock);
    unsigned number = slot_at(kvm, address);
    /* Turning it off first drops an earlier log. */
    int result = number < KVM_SLOTS ? slot_set(kvm, number, kvm->slots[number], 0) : UV_ENOENT;
    if (result >= 0 && on)
        result = slot_set(kvm, number, kvm->slots[number], KVM_MEM_LOG_DIRTY_PAGES);
    uv_mutex_unlock(&kvm->lock);
    return kvm_check(result, "track writes to memory", error);
}

bool kvm_collect_writes(struct engine *engine, uint64_t address, uint64_t *pages,
                        struct error *error)
{
    struct kvm *kvm = kvm_of(engine);
    uv_mutex_lock(&kvm->lock);
    struct kvm_dirty_log log = {.slot = slot_at(kvm, address)};
    uv_mutex_unlock(&kvm->lock);
    log.dirty_bitmap = pages;
    if (!kvm_check(host_kvm_call(kvm->vm, KVM_GET_DIRTY_LOG, &log), "list the pages written",
                   error))
        return false;
    own_writes_collect(&kvm->slots[log.slot], kvm->written[log.slot], pages, kvm->paused);
    return true;
}

/* Needs the lock. */
static uint8_t *host_address(struct kvm *kvm, uint64_t physical, bool write, bool windows_too)
{
    for (unsigned number = 0; number < KVM_SLOTS; number++) {
        const struct engine_slot *slot = &kvm->slots[number];
        if (physical - slot->address < slot->size && (windows_too || !slot->window))
            return own_writes_access(slot, kvm->written[number], physical, write);
    }
    return NULL;
}

uint8_t *kvm_ram_for_writing(struct kvm *kvm, uint64_t physical)
{
    uv_mutex_lock(&kvm->lock);
    uint8_t *host = host_address(kvm, physical, true, false);
    uv_mutex_unlock(&kvm->lock);
    return host;
}

bool kvm_memory_copy(struct kvm *kvm, uint64_t physical, void *data, unsigned size, bool write)
{
    uv_mutex_lock(&kvm->lock);
    uint8_t *host = host_address(kvm, physical, write, true);
    if (host)
        x86_copy(write ? host : data, write ? data : host, size);
    uv_mutex_unlock(&kvm->lock);
    return host;
}
