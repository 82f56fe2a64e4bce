/* The Windows Hypervisor Platform. A host may lack it, so it is loaded at run time. */
#pragma once

#include <stdbool.h>
#include <uv.h>

#include <winhvplatform.h>

#include "common/error.h"

/* mingw-w64 10 lacks these. */
#define HOST_WHP_INSUFFICIENT_BUFFER ((HRESULT)0x80370301)
#define HOST_WHP_ADDRESS_WIDTH ((WHV_CAPABILITY_CODE)0x100a)

// clang-format off
#define HOST_WHP_FUNCTIONS(X) \
    X(GetCapability) X(CreatePartition) X(SetPartitionProperty) X(SetupPartition) \
    X(DeletePartition) X(SuspendPartitionTime) X(ResumePartitionTime) X(MapGpaRange) \
    X(UnmapGpaRange) X(QueryGpaRangeDirtyBitmap) X(CreateVirtualProcessor) \
    X(DeleteVirtualProcessor) X(RunVirtualProcessor) X(CancelRunVirtualProcessor) \
    X(GetVirtualProcessorRegisters) X(SetVirtualProcessorRegisters) X(GetVirtualProcessorState) \
    X(SetVirtualProcessorState) X(CreateNotificationPort) X(DeleteNotificationPort) \
    X(AdviseGpaRange)
// clang-format on

struct host_whp {
#define HOST_WHP_POINTER(name) __typeof__(WHv##name) *(name);
    HOST_WHP_FUNCTIONS(HOST_WHP_POINTER)
#undef HOST_WHP_POINTER
};

bool host_whp_load(struct host_whp *api, struct error *error);

/* How many bytes from `start` on, up to `most`, are alike in being a view of a file or not. */
uint64_t host_whp_region(const uint8_t *start, uint64_t most, bool *is_view);

/* Events that one thread waits for. */
enum { HOST_WHP_BELLS = MAXIMUM_WAIT_OBJECTS };

struct host_whp_bells {
    HANDLE events[HOST_WHP_BELLS];
    unsigned last_rung;
};

/* `bells` starts zeroed. Closing suits bells that failed to open, or never were. */
bool host_whp_bells_open(struct host_whp_bells *bells, struct error *error);
void host_whp_bells_close(struct host_whp_bells *bells);
void host_whp_bell_ring(struct host_whp_bells *bells, unsigned number);
unsigned host_whp_bell_wait(struct host_whp_bells *bells);
