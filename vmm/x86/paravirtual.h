/* KVM's interfaces for guests on a crowded host, as Linux's Documentation/virt/kvm/x86 has them. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
    X86_MSR_KVM_ASYNC_PF = 0x4b564d02,
    X86_MSR_KVM_STEAL_TIME = 0x4b564d03,
    X86_MSR_KVM_ASYNC_PF_VECTOR = 0x4b564d06,
    X86_MSR_KVM_ASYNC_PF_ACK = 0x4b564d07,
};

/* The first two hold the address of a 64-byte record, with flags in its low bits. */
enum {
    X86_PARAVIRTUAL_FLAGS = 0x3f,
    X86_PARAVIRTUAL_ENABLED = 1,
    X86_ASYNC_PF_BY_INTERRUPT = 8,
};

static inline bool x86_paravirtual_msr_valid(uint32_t msr, uint64_t value)
{
    switch (msr) {
    case X86_MSR_KVM_ASYNC_PF: return !(value & 0x30);
    case X86_MSR_KVM_STEAL_TIME: return !(value & 0x3e);
    case X86_MSR_KVM_ASYNC_PF_VECTOR: return value <= 0xff;
    default: return true;
    }
}
