/* An NVMe controller, with a namespace for each disk.
 *
 * The controller's lock guards its registers, and is held for admin commands. Within it nests
 * each completion queue's lock, which also guards the submission queues that feed that queue. */
#pragma once

#include <stdatomic.h>

#include "devices/block/request.h"
#include "devices/bytes.h"
#include "devices/disk_controller.h"
#include "devices/dma.h"
#include "devices/pci/pci.h"

enum {
    /* From 1.1 on, Linux probes namespaces in parallel and numbers them in any order, so that
     * nvme0n1 need not be the boot disk. The later features used here each have their own flag. */
    NVME_VERSION = 0x00010000,
    NVME_PAGE_SIZE = 4096,
    NVME_TRANSFER_PAGES_LOG2 = 9,
    NVME_QUEUE_SIZE_MAX = 1024,
    NVME_ADMIN_QUEUE_SIZE_MAX = 4096,
    NVME_COMMAND_SIZE = 64,
    NVME_COMPLETION_SIZE = 16,
    NVME_EVENT_REQUESTS_MAX = 4,
    NVME_FEATURES = 12,
    NVME_FEATURE_WRITE_CACHE = 6,
    NVME_WARNING_KELVIN = 343,
    NVME_READY = 1,
    NVME_FATAL = 2,
    NVME_SHUT_DOWN = 8,
};

/* Type and code, as in a completion. */
enum nvme_status {
    NVME_SUCCESS = 0,
    NVME_INVALID_OPCODE = 0x01,
    NVME_INVALID_FIELD = 0x02,
    NVME_TRANSFER_ERROR = 0x04,
    NVME_INTERNAL_ERROR = 0x06,
    NVME_INVALID_NAMESPACE = 0x0b,
    NVME_INVALID_PRP_OFFSET = 0x13,
    NVME_WRITE_PROTECTED = 0x20,
    NVME_OUT_OF_RANGE = 0x80,
    NVME_INVALID_COMPLETION_QUEUE = 0x100,
    NVME_INVALID_QUEUE = 0x101,
    NVME_INVALID_QUEUE_SIZE = 0x102,
    NVME_TOO_MANY_EVENT_REQUESTS = 0x105,
    NVME_INVALID_VECTOR = 0x108,
    NVME_INVALID_LOG_PAGE = 0x109,
    NVME_QUEUE_IN_USE = 0x10c,
    NVME_NOT_SAVEABLE = 0x10d,
    NVME_WRITE_FAULT = 0x280,
    NVME_READ_ERROR = 0x281,

    NVME_STARTED = 0x1000, /* not statuses: the drive has it, */
    NVME_HELD,             /* or it waits for an event */
};

struct nvme_command {
    uint8_t opcode, flags;
    uint16_t id;
    uint32_t namespace;
    uint64_t reserved, metadata, prp[2];
    uint32_t dword10, dword11, dword12, dword13, dword14, dword15;
};

struct nvme_job {
    struct block_request request;
    struct nvme_command command;
    struct nvme_sq *sq;
    struct dma_list data;
    struct block_range *discards;
    uint32_t result;
    struct nvme_job *next;
};

enum nvme_counter {
    NVME_READS,
    NVME_WRITES,
    NVME_SECTORS_READ,
    NVME_SECTORS_WRITTEN,
    NVME_COUNTERS
};

struct nvme_ring {
    uint64_t address;
    uint8_t *entries; /* NULL unless the queue exists */
    uint16_t id, size, head, tail;
    _Atomic uint32_t *shadow, *event; /* the doorbell in memory, and when to ring the real one */
};

struct nvme_cq {
    struct nvme_ring ring;
    struct nvme *nvme;
    uv_mutex_t lock;
    uv_cond_t progress;
    uint16_t vector;
    bool interrupts, phase, posted, asserting;
    bool starved;      /* a command waits for room here */
    unsigned promised; /* entries kept for commands that have been fetched */
    struct nvme_job *spare;
    uint64_t counters[NVME_COUNTERS];
};

struct nvme_sq {
    struct nvme_ring ring;
    struct nvme_cq *_Atomic cq;
    unsigned in_flight;
    struct nvme_job *postponed; /* until the next resume, as the host's disk was full */
};

struct nvme {
    struct device device;
    struct board *board;
    struct pci_function *function;
    struct disk_set set;
    unsigned queue_count; /* with the admin queue */
    _Atomic bool paused;

    uv_mutex_t lock;
    uint32_t configuration, admin_sizes;
    _Atomic uint32_t status;
    uint64_t admin_sq_address, admin_cq_address;
    uint64_t shadow_address, event_address;
    uint32_t features[NVME_FEATURES];
    uint8_t event_requests;

    uv_mutex_t intx_lock; /* innermost */
    uint32_t intx_mask;
    unsigned asserting_count;

    struct nvme_sq sqs[DISK_CONTROLLER_QUEUES_MAX + 1];
    struct nvme_cq cqs[DISK_CONTROLLER_QUEUES_MAX + 1];
};

/* These need the controller's lock and, for queue 0, take that queue's too. */
enum nvme_status nvme_cq_create(struct nvme *nvme, unsigned id, uint64_t address, unsigned size,
                                unsigned vector, bool interrupts);
enum nvme_status nvme_sq_create(struct nvme *nvme, unsigned id, uint64_t address, unsigned size,
                                unsigned cq_id);
void nvme_sq_delete(struct nvme_sq *sq);
void nvme_cq_delete(struct nvme_cq *cq);
enum nvme_status nvme_set_shadows(struct nvme *nvme, uint64_t shadow, uint64_t event);

void nvme_ring_doorbell(struct nvme *nvme, unsigned index, uint32_t value);
void nvme_ring_shadows(void *controller); /* any of the I/O queues' doorbells has rung */
void nvme_sq_resume(struct nvme_sq *sq);
void nvme_update_intx(struct nvme *nvme, int asserting_change, uint32_t mask, uint32_t unmask);
void nvme_mark_doorbells(struct nvme *nvme); /* after the shadows have come or gone */
void nvme_queues_state(struct nvme *nvme, struct state *state);

/* These need the completion queue's lock. */
struct nvme_job *nvme_job_take(struct nvme_cq *cq);
void nvme_job_release(struct nvme_cq *cq, struct nvme_job *job);
void nvme_cq_update_intx(struct nvme_cq *cq);

enum nvme_status nvme_run_admin(struct nvme *nvme, struct nvme_job *job);
enum nvme_status nvme_identify(struct nvme *nvme, struct nvme_job *job);
enum nvme_status nvme_get_log(struct nvme *nvme, struct nvme_job *job);
enum nvme_status nvme_start_io(struct nvme *nvme, struct nvme_job *job);
enum nvme_status nvme_finish_io(struct nvme *nvme, struct nvme_job *job);

/* Lists the command's buffer as the job's data. */
enum nvme_status nvme_map_data(struct nvme *nvme, struct nvme_job *job, uint64_t size);
