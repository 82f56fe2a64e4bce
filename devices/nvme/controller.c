/* Registers and life cycle. */
#include <stdlib.h>

#include "devices/nvme/nvme.h"

enum {
    CAPABILITIES = 0x00,
    VERSION = 0x08,
    MASK_SET = 0x0c,
    MASK_CLEAR = 0x10,
    CONFIGURATION = 0x14,
    STATUS = 0x1c,
    ADMIN_SIZES = 0x24,
    ADMIN_SQ = 0x28,
    ADMIN_CQ = 0x30,
    DOORBELLS = 0x1000,
    BAR_SIZE = 0x4000,
};

enum { ENABLE = 1, COMMAND_SET_AND_PAGE_SIZE = 0x7f0, SHUTDOWN = 0xc000, WRITABLE = 0xfffff1 };
enum { ADMIN_SIZES_MASK = 0x0fff0fff, CONTIGUOUS_QUEUES = 1 << 16, NVM_COMMAND_SET = 1 << 5 };
enum { TIMEOUT_HALF_SECONDS = 120, FEATURE_TEMPERATURE = 4 };

void nvme_update_intx(struct nvme *nvme, int asserting_change, uint32_t mask, uint32_t unmask)
{
    uv_mutex_lock(&nvme->intx_lock);
    nvme->asserting_count += (unsigned)asserting_change;
    nvme->intx_mask = (nvme->intx_mask | mask) & ~unmask;
    pci_set_intx(nvme->function, nvme->asserting_count && !(nvme->intx_mask & 1));
    uv_mutex_unlock(&nvme->intx_lock);
}

/* With shadow doorbells, the value written to a doorbell is not needed. The admin queues are left
 * out, as Linux keeps no shadows for them. */
void nvme_mark_doorbells(struct nvme *nvme)
{
    struct board_doorbells doorbells = {.offset = DOORBELLS + 8,
                                        .file = block_doorbell(nvme->set.disks[0])};
    if (nvme->shadow_address && doorbells.file >= 0)
        doorbells.size = 8 * (uint64_t)(nvme->queue_count - 1);
    pci_mark_doorbells(nvme->function, 0, doorbells);
}

static void reset(struct nvme *nvme)
{
    for (unsigned i = 0; i < nvme->queue_count; i++)
        nvme_sq_delete(&nvme->sqs[i]);
    for (unsigned i = 0; i < nvme->queue_count; i++)
        nvme_cq_delete(&nvme->cqs[i]);
    nvme->shadow_address = nvme->event_address = 0;
    nvme_mark_doorbells(nvme);
    nvme->event_requests = 0;
    memset(nvme->features, 0, sizeof nvme->features);
    nvme->features[FEATURE_TEMPERATURE] = NVME_WARNING_KELVIN;
    nvme->features[NVME_FEATURE_WRITE_CACHE] = 1;
    nvme->status = 0;
    nvme_update_intx(nvme, 0, 0, UINT32_MAX);
}

static bool enable(struct nvme *nvme)
{
    return !(nvme->configuration & COMMAND_SET_AND_PAGE_SIZE) &&
           !nvme_cq_create(nvme, 0, nvme->admin_cq_address, (nvme->admin_sizes >> 16) + 1, 0,
                           true) &&
           !nvme_sq_create(nvme, 0, nvme->admin_sq_address, (nvme->admin_sizes & 0xffff) + 1, 0);
}

/* Drivers count on a shutdown to flush the cache. */
static bool shut_down(struct nvme *nvme)
{
    bool flushed = true;
    for (unsigned i = 0; i < nvme->set.count; i++) {
        struct error error;
        flushed &= block_sync(nvme->set.disks[i], &error);
    }
    return flushed;
}

static void configure(struct nvme *nvme, uint32_t value)
{
    uint32_t before = nvme->configuration;
    nvme->configuration = value & WRITABLE;
    if (before & ~value & ENABLE)
        reset(nvme);
    else if (value & ~before & ENABLE)
        nvme->status = enable(nvme) ? NVME_READY : NVME_FATAL;
    if (value & SHUTDOWN && !(before & SHUTDOWN))
        nvme->status |= shut_down(nvme) ? NVME_SHUT_DOWN : NVME_FATAL;
}

static uint64_t read_bar(void *device, uint64_t offset, unsigned size)
{
    struct nvme *nvme = device;
    uint8_t registers[ADMIN_CQ + 8] = {0};
    if (offset + size > sizeof registers)
        return 0;
    store_le32(registers + CAPABILITIES,
               (NVME_QUEUE_SIZE_MAX - 1) | CONTIGUOUS_QUEUES | TIMEOUT_HALF_SECONDS << 24);
    store_le32(registers + CAPABILITIES + 4, NVM_COMMAND_SET);
    store_le32(registers + VERSION, NVME_VERSION);
    uv_mutex_lock(&nvme->lock);
    store_le32(registers + MASK_SET, nvme->intx_mask);
    store_le32(registers + MASK_CLEAR, nvme->intx_mask);
    store_le32(registers + CONFIGURATION, nvme->configuration);
    store_le32(registers + STATUS, nvme->status);
    store_le32(registers + ADMIN_SIZES, nvme->admin_sizes);
    store_le64(registers + ADMIN_SQ, nvme->admin_sq_address);
    store_le64(registers + ADMIN_CQ, nvme->admin_cq_address);
    uv_mutex_unlock(&nvme->lock);
    return bytes_load(registers + offset, size);
}

static void write_bar(void *device, uint64_t offset, unsigned size, uint64_t value)
{
    struct nvme *nvme = device;
    if (size < 4 || offset % size)
        return;
    if (offset >= DOORBELLS) {
        nvme_ring_doorbell(nvme, (unsigned)(offset - DOORBELLS) / 4, (uint32_t)value);
        return;
    }
    uv_mutex_lock(&nvme->lock);
    switch (offset) {
    case MASK_SET: nvme_update_intx(nvme, 0, (uint32_t)value, 0); break;
    case MASK_CLEAR: nvme_update_intx(nvme, 0, 0, (uint32_t)value); break;
    case CONFIGURATION: configure(nvme, (uint32_t)value); break;
    case ADMIN_SIZES: nvme->admin_sizes = value & ADMIN_SIZES_MASK; break;
    case ADMIN_SQ:
    case ADMIN_SQ + 4: memcpy((char *)&nvme->admin_sq_address + offset % 8, &value, size); break;
    case ADMIN_CQ:
    case ADMIN_CQ + 4: memcpy((char *)&nvme->admin_cq_address + offset % 8, &value, size); break;
    default: break;
    }
    uv_mutex_unlock(&nvme->lock);
}

static void pause_device(struct device *device)
{
    struct nvme *nvme = (struct nvme *)device;
    block_on_doorbell(nvme->set.disks[0], NULL, nvme);
    nvme->paused = true;
    disk_set_drain(&nvme->set);
    disk_set_drain(&nvme->set); /* one disk's last completion may have fed another */
}

static void resume_device(struct device *device)
{
    struct nvme *nvme = (struct nvme *)device;
    nvme->paused = false;
    block_on_doorbell(nvme->set.disks[0], nvme_ring_shadows, nvme);
    for (unsigned i = 0; i < nvme->queue_count; i++)
        nvme_sq_resume(&nvme->sqs[i]);
}

static void device_state(struct device *device, struct state *state)
{
    struct nvme *nvme = (struct nvme *)device;
    if (state_loading(state))
        reset(nvme);
    uint32_t status = nvme->status;
    state_u32(state, 1, &status);
    state_u32(state, 2, &nvme->configuration);
    state_u32(state, 3, &nvme->admin_sizes);
    state_u64(state, 4, &nvme->admin_sq_address);
    state_u64(state, 5, &nvme->admin_cq_address);
    state_bytes(state, 6, nvme->features, sizeof nvme->features);
    state_u8(state, 7, &nvme->event_requests);
    state_u32(state, 8, &nvme->intx_mask);
    pci_function_state(nvme->function, state, 9);
    disk_set_state(&nvme->set, state, 10);
    nvme->status = status;
    state_check(state,
                !(status & ~(NVME_READY | NVME_FATAL | NVME_SHUT_DOWN)) &&
                    !(nvme->configuration & ~WRITABLE) &&
                    !(nvme->admin_sizes & ~ADMIN_SIZES_MASK) &&
                    nvme->event_requests <= NVME_EVENT_REQUESTS_MAX,
                "NVMe registers");
    if (state_enter(state, 11, 0)) {
        nvme_queues_state(nvme, state);
        state_leave(state);
    }
}

static void destroy_device(struct device *device)
{
    struct nvme *nvme = (struct nvme *)device;
    pause_device(device);
    for (unsigned i = 0; i < nvme->queue_count; i++)
        nvme_sq_delete(&nvme->sqs[i]);
    for (unsigned i = 0; i < nvme->queue_count; i++) {
        struct nvme_cq *cq = &nvme->cqs[i];
        for (struct nvme_job *job; (job = cq->spare); free(job)) {
            cq->spare = job->next;
            dma_list_free(&job->data);
            free(job->discards);
        }
        uv_cond_destroy(&cq->progress);
        uv_mutex_destroy(&cq->lock);
    }
    uv_mutex_destroy(&nvme->intx_lock);
    uv_mutex_destroy(&nvme->lock);
    free(nvme);
}

struct device *nvme_create(const struct disk_controller_config *config, struct error *error)
{
    static const struct device_ops ops = {"nvme", pause_device, resume_device, device_state,
                                          destroy_device};
    static const struct board_region_ops bar_ops = {read_bar, write_bar};
    static const struct pci_identity identity = {.vendor = 0x1b36,
                                                 .device = 0x0010,
                                                 .subsystem_vendor = 0x1af4,
                                                 .subsystem = 0x1100,
                                                 .class_code = 0x010802,
                                                 .revision = 2,
                                                 .uses_intx = true};
    for (unsigned i = 0; i < config->disk_count; i++) {
        if (block_is_cdrom(config->disks[i])) {
            error_set(error, ERR_INVALID_MACHINE, "NVMe has no CD-ROM; use scsi or sata");
            return NULL;
        }
    }
    struct nvme *nvme = calloc(1, sizeof *nvme);
    if (!nvme) {
        error_set(error, ERR_OUT_OF_MEMORY, "no memory for NVMe");
        return NULL;
    }
    if (disk_set_init(&nvme->set, config, error))
        nvme->function = pci_function_create(config->bus, config->slot, &identity, error);
    if (!nvme->function) {
        free(nvme);
        return NULL;
    }
    nvme->device.ops = &ops;
    nvme->board = config->board;
    /* OVMF makes two I/O queues without asking how many there are. */
    nvme->queue_count =
        1 + (unsigned)min_u64(max_u64(config->cpu_count, 2), DISK_CONTROLLER_QUEUES_MAX);
    uv_mutex_init(&nvme->lock);
    uv_mutex_init(&nvme->intx_lock);
    for (unsigned i = 0; i < nvme->queue_count; i++) {
        nvme->cqs[i].nvme = nvme;
        uv_mutex_init(&nvme->cqs[i].lock);
        uv_cond_init(&nvme->cqs[i].progress);
    }
    /* The BAR has 32 bits so that firmware keeps it below 4 GiB. SeaBIOS 1.16.3 moves 64-bit BARs
     * higher once there is RAM above 4 GiB, and then its own 32-bit driver cannot reach them. */
    pci_add_bar(nvme->function, 0, PCI_BAR_MEMORY32, BAR_SIZE, &bar_ops, nvme);
    pci_add_msix(nvme->function, 4, nvme->queue_count);
    reset(nvme);
    return &nvme->device;
}
