/* Between the hypervisor's XSAVE area and the engine-neutral one. The hypervisor's is compacted,
 * and has room for whatever the host has, so it is read before it is written. */
#include <stdlib.h>
#include <string.h>

#include "vmm/whp/whp.h"
#include "vmm/x86/cpuid.h"

enum { MXCSR_AT = 24, X87_AT = 32, XMM_AT = 160, REGISTERS_END = 416, HEADER_END = 576 };
enum { DEFAULT_MXCSR = 0x1f80, DEFAULT_CONTROL = 0x37f, MPX_COMPONENT_SIZE = 64 };

struct header {
    uint64_t in_use, layout;
};

bool whp_xsave_prepare(struct whp *whp, struct error *error)
{
    struct x86_xsave small;
    HRESULT result =
        whp->api.GetVirtualProcessorState(whp->partition, 0, WHvVirtualProcessorStateTypeXsaveState,
                                          &small, sizeof small, &whp->xsave_size);
    if (result != HOST_WHP_INSUFFICIENT_BUFFER &&
        !whp_check(result, "give a vCPU's vector registers", error))
        return false;
    if (whp->xsave_size < sizeof small)
        whp->xsave_size = sizeof small;
    free(whp->xsave);
    whp->xsave = malloc(whp->xsave_size);
    return whp->xsave || error_set(error, ERR_OUT_OF_MEMORY, "out of memory");
}

/* Returns the size of what is now in `whp->xsave`, or 0. */
static UINT32 area_read(struct whp_cpu *cpu, struct header *header)
{
    struct whp *whp = cpu->whp;
    UINT32 size = 0;
    HRESULT result = whp->api.GetVirtualProcessorState(whp->partition, cpu->vcpu.x86.index,
                                                       WHvVirtualProcessorStateTypeXsaveState,
                                                       whp->xsave, whp->xsave_size, &size);
    if (SUCCEEDED(result) && size < HEADER_END)
        result = E_UNEXPECTED;
    whp_note_result(cpu, result, "give a vCPU's vector registers");
    memcpy(header, whp->xsave + offsetof(struct x86_xsave, in_use), sizeof *header);
    return SUCCEEDED(result) ? size : 0;
}

/* Copies the components after SSE that are `wanted` and have a place, and returns which those are.
 */
static uint64_t components_copy(uint8_t *area, UINT32 size, uint64_t layout, uint64_t wanted,
                                struct x86_xsave *image, bool to_area)
{
    uint64_t copied = wanted & (X86_XCR0_X87 | X86_XCR0_SSE);
    for (unsigned number = 2, offset = HEADER_END; number < 8; number++) {
        struct x86_xsave_component ours = x86_xsave_component_at(number);
        uint8_t *kept = (uint8_t *)image + ours.offset;
        if (!layout)
            offset = x86_host_xsave_component(number).offset;
        else if (!(layout >> number & 1))
            continue;
        if (wanted >> number & 1 && offset + ours.size <= size) {
            memcpy(to_area ? area + offset : kept, to_area ? kept : area + offset, ours.size);
            copied |= 1ull << number;
        }
        offset += ours.size ? ours.size : MPX_COMPONENT_SIZE;
    }
    return copied;
}

/* What is not in use may not have been written, and gets its first values. */
static void legacy_copy(uint8_t *to, const uint8_t *from, uint64_t in_use, bool has_mxcsr)
{
    memcpy(to, from, REGISTERS_END);
    if (!(in_use & X86_XCR0_X87)) {
        memset(to, 0, MXCSR_AT);
        memset(to + X87_AT, 0, XMM_AT - X87_AT);
        memcpy(to, &(uint16_t){DEFAULT_CONTROL}, 2);
    }
    if (!(in_use & X86_XCR0_SSE))
        memset(to + XMM_AT, 0, REGISTERS_END - XMM_AT);
    if (!has_mxcsr)
        memcpy(to + MXCSR_AT, &(uint32_t){DEFAULT_MXCSR}, 4);
}

void whp_xsave_get(struct whp_cpu *cpu, struct x86_xsave *image)
{
    struct whp *whp = cpu->whp;
    struct header header;
    *image = (struct x86_xsave){0};
    uv_mutex_lock(&whp->xsave_lock);
    UINT32 size = area_read(cpu, &header);
    if (size) {
        uint64_t wanted = header.in_use & x86_model_xcr0(whp->config.model);
        legacy_copy(image->legacy, whp->xsave, wanted,
                    !header.layout || wanted & (X86_XCR0_SSE | X86_XCR0_AVX));
        image->in_use = components_copy(whp->xsave, size, header.layout, wanted, image, false);
    }
    uv_mutex_unlock(&whp->xsave_lock);
}

void whp_xsave_set(struct whp_cpu *cpu, const struct x86_xsave *image)
{
    struct whp *whp = cpu->whp;
    struct header header;
    uint32_t mxcsr_mask;
    uv_mutex_lock(&whp->xsave_lock);
    UINT32 size = area_read(cpu, &header);
    if (size) {
        memcpy(&mxcsr_mask, whp->xsave + MXCSR_AT + 4, sizeof mxcsr_mask);
        legacy_copy(whp->xsave, image->legacy, image->in_use, true);
        memcpy(whp->xsave + MXCSR_AT + 4, &mxcsr_mask, sizeof mxcsr_mask);
        /* The compacted form loads MXCSR only along with SSE. */
        header.in_use =
            components_copy(whp->xsave, size, header.layout, image->in_use | X86_XCR0_SSE,
                            (struct x86_xsave *)image, true);
        memcpy(whp->xsave + offsetof(struct x86_xsave, in_use), &header, sizeof header);
        whp_note_result(cpu,
                        whp->api.SetVirtualProcessorState(whp->partition, cpu->vcpu.x86.index,
                                                          WHvVirtualProcessorStateTypeXsaveState,
                                                          whp->xsave, size),
                        "take a vCPU's vector registers");
    }
    uv_mutex_unlock(&whp->xsave_lock);
}
