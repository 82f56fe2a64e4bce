/* The modern PCI transport: one BAR holding four structures, each named by a capability. */
#include <string.h>

#include "devices/bytes.h"
#include "devices/pci/pci.h"
#include "devices/virtio/core.h"

enum { COMMON_AT = 0, ISR_AT = 0x1000, CONFIG_AT = 0x2000, NOTIFY_AT = 0x3000, BAR_SIZE = 0x4000 };
enum { CAP_COMMON = 1, CAP_NOTIFY, CAP_ISR, CAP_DEVICE, CAP_WINDOW, CAP_SHARED_MEMORY = 8 };
enum { WINDOW_BAR = 0, WINDOW_OFFSET = 4, WINDOW_LENGTH = 8, WINDOW_DATA = 12 };
enum { REGISTER_BAR = 0, MSIX_BAR = 1, SHARED_MEMORY_BAR = 2, NOTIFY_STRIDE = 4 };

enum {
    DEVICE_FEATURE_SELECT = 0,
    DEVICE_FEATURE = 4,
    DRIVER_FEATURE_SELECT = 8,
    DRIVER_FEATURE = 12,
    CONFIG_VECTOR = 16,
    QUEUE_COUNT = 18,
    STATUS = 20,
    CONFIG_GENERATION = 21,
    QUEUE_SELECT = 22,
    QUEUE_SIZE = 24,
    QUEUE_VECTOR = 26,
    QUEUE_ENABLE = 28,
    QUEUE_NOTIFY_OFFSET = 30,
    QUEUE_ADDRESSES = 32,
    COMMON_SIZE = 56,
};

static unsigned vector_count(const struct virtio *virtio)
{
    return (unsigned)min_u64(virtio->type.queue_count + 1, PCI_MSIX_MAX_VECTORS);
}

bool virtio_pci_vector_is_valid(const struct virtio *virtio, uint16_t vector)
{
    return vector < vector_count(virtio) || vector == VIRTIO_NO_VECTOR;
}

static uint16_t accept_vector(const struct virtio *virtio, uint64_t vector)
{
    return vector < vector_count(virtio) ? (uint16_t)vector : VIRTIO_NO_VECTOR;
}

static uint8_t change_isr(struct virtio_pci *pci, uint8_t keep, uint8_t set)
{
    uv_mutex_lock(&pci->interrupt_lock);
    uint8_t before = pci->isr;
    pci->isr = (before & keep) | set;
    pci_set_intx(pci->function, pci->isr != 0);
    uv_mutex_unlock(&pci->interrupt_lock);
    return before;
}

void virtio_pci_interrupt_queue(struct virtio_queue *queue)
{
    struct virtio_pci *pci = &queue->virtio->pci;
    if (pci_msix_enabled(pci->function))
        pci_msix_notify(pci->function, queue->vector);
    else
        change_isr(pci, 0xff, VIRTIO_ISR_QUEUE);
}

void virtio_pci_interrupt_config(struct virtio *virtio)
{
    change_isr(&virtio->pci, 0xff, VIRTIO_ISR_CONFIG);
    if (pci_msix_enabled(virtio->pci.function))
        pci_msix_notify(virtio->pci.function,
                        __atomic_load_n(&virtio->pci.config_vector, __ATOMIC_RELAXED));
}

void virtio_pci_reset(struct virtio *virtio)
{
    struct virtio_pci *pci = &virtio->pci;
    pci->device_feature_select = pci->driver_feature_select = pci->queue_select = 0;
    __atomic_store_n(&pci->config_vector, VIRTIO_NO_VECTOR, __ATOMIC_RELAXED);
    change_isr(pci, 0, 0);
}

/* Any selector is legal: drivers probe past the last queue, and leave it there. */
static struct virtio_queue *selected_queue(struct virtio *virtio)
{
    unsigned index = virtio->pci.queue_select;
    return index < virtio->type.queue_count ? &virtio->queues[index] : NULL;
}

static uint32_t feature_word(uint64_t features, uint32_t select)
{
    return select < 2 ? (uint32_t)(features >> 32 * select) : 0;
}

static uint64_t read_common(struct virtio *virtio, uint64_t offset, unsigned size)
{
    const struct virtio_pci *pci = &virtio->pci;
    switch (offset) {
    case DEVICE_FEATURE_SELECT: return pci->device_feature_select;
    case DEVICE_FEATURE:
        return feature_word(virtio_offered_features(virtio), pci->device_feature_select);
    case DRIVER_FEATURE_SELECT: return pci->driver_feature_select;
    case DRIVER_FEATURE: return feature_word(virtio->driver_features, pci->driver_feature_select);
    case CONFIG_VECTOR: return pci->config_vector;
    case QUEUE_COUNT: return virtio->type.queue_count;
    case STATUS: return virtio->status;
    case CONFIG_GENERATION: return 0; /* no device changes its configuration unasked */
    case QUEUE_SELECT: return pci->queue_select;
    default: break;
    }
    const struct virtio_queue *queue = selected_queue(virtio);
    if (!queue)
        return 0;
    switch (offset) {
    case QUEUE_SIZE: return queue->size;
    case QUEUE_VECTOR: return queue->vector;
    case QUEUE_ENABLE: return queue->enabled;
    case QUEUE_NOTIFY_OFFSET: return pci->queue_select;
    default: break;
    }
    if (offset >= QUEUE_ADDRESSES && offset + size <= COMMON_SIZE)
        return bytes_load((const char *)queue->addresses + offset - QUEUE_ADDRESSES, size);
    return 0;
}

static void write_queue(struct virtio_queue *queue, uint64_t offset, unsigned size, uint64_t value)
{
    uv_mutex_lock(&queue->lock);
    if (offset == QUEUE_VECTOR) {
        queue->vector = accept_vector(queue->virtio, value);
    } else if (!queue->enabled) {
        if (offset == QUEUE_SIZE && virtio_queue_size_is_valid(queue, (uint16_t)value))
            queue->size = (uint16_t)value;
        if (offset >= QUEUE_ADDRESSES && offset + size <= COMMON_SIZE)
            memcpy((char *)queue->addresses + offset - QUEUE_ADDRESSES, &value, size);
        queue->enabled = offset == QUEUE_ENABLE && value == 1;
        if (queue->enabled && !virtio_queue_map(queue))
            virtio_fail(queue->virtio);
    }
    uv_mutex_unlock(&queue->lock);
}

static void write_common(struct virtio *virtio, uint64_t offset, unsigned size, uint64_t value)
{
    struct virtio_pci *pci = &virtio->pci;
    bool started = false;
    uv_mutex_lock(&virtio->lock);
    switch (offset) {
    case DEVICE_FEATURE_SELECT: pci->device_feature_select = (uint32_t)value; break;
    case DRIVER_FEATURE_SELECT: pci->driver_feature_select = (uint32_t)value; break;
    case DRIVER_FEATURE:
        if (pci->driver_feature_select < 2 && !(virtio->status & VIRTIO_STATUS_FEATURES_OK)) {
            unsigned shift = 32 * pci->driver_feature_select;
            uint64_t others = virtio->driver_features & ~((uint64_t)UINT32_MAX << shift);
            virtio->driver_features = others | (value & UINT32_MAX) << shift;
        }
        break;
    case CONFIG_VECTOR:
        __atomic_store_n(&pci->config_vector, accept_vector(virtio, value), __ATOMIC_RELAXED);
        break;
    case STATUS: started = virtio_set_status(virtio, (uint8_t)value); break;
    case QUEUE_SELECT: pci->queue_select = (uint16_t)value; break;
    default:
        if (selected_queue(virtio))
            write_queue(selected_queue(virtio), offset, size, value);
    }
    uv_mutex_unlock(&virtio->lock);
    if (started)
        virtio_notify_all(virtio);
}

static bool is_config(const struct virtio *virtio, uint64_t offset, unsigned size)
{
    return offset >= CONFIG_AT && offset + size <= CONFIG_AT + virtio->type.config_size;
}

static uint64_t read_bar(void *device, uint64_t offset, unsigned size)
{
    struct virtio *virtio = device;
    if (offset == ISR_AT)
        return change_isr(&virtio->pci, 0, 0);
    uint64_t value = 0;
    uv_mutex_lock(&virtio->lock);
    if (offset < COMMON_SIZE) {
        value = read_common(virtio, offset, size);
    } else if (is_config(virtio, offset, size) && virtio->type.config_read) {
        uint64_t config[VIRTIO_CONFIG_SIZE_MAX / 8] = {0};
        virtio->type.config_read(virtio->owner, config);
        value = bytes_load((char *)config + offset - CONFIG_AT, size);
    }
    uv_mutex_unlock(&virtio->lock);
    return value;
}

static void write_bar(void *device, uint64_t offset, unsigned size, uint64_t value)
{
    struct virtio *virtio = device;
    if (offset >= NOTIFY_AT) {
        unsigned queue = (unsigned)(offset - NOTIFY_AT) / NOTIFY_STRIDE;
        if (queue < virtio->type.queue_count)
            virtio->type.notify(virtio->owner, queue);
    } else if (offset < COMMON_SIZE) {
        write_common(virtio, offset, size, value);
    } else if (is_config(virtio, offset, size) && size <= 4 && virtio->type.config_write) {
        uv_mutex_lock(&virtio->lock);
        virtio->type.config_write(virtio->owner, (unsigned)offset - CONFIG_AT, size,
                                  (uint32_t)value);
        uv_mutex_unlock(&virtio->lock);
    }
}

/* Stores or fetches window bytes, and says whether they name an access to the BAR. */
static bool use_window(struct virtio *virtio, uint64_t at, unsigned size, uint64_t *value,
                       bool writing, uint32_t target[2])
{
    uint8_t *window = virtio->pci.window;
    uv_mutex_lock(&virtio->lock);
    memcpy(writing ? window + at : (void *)value, writing ? (void *)value : window + at, size);
    memcpy(target, window + WINDOW_OFFSET, 8);
    bool ours = window[WINDOW_BAR] == REGISTER_BAR;
    uv_mutex_unlock(&virtio->lock);
    return ours && at == WINDOW_DATA && (target[1] == 1 || target[1] == 2 || target[1] == 4) &&
           target[0] < BAR_SIZE && target[0] % target[1] == 0;
}

static uint64_t read_window(void *device, uint64_t offset, unsigned size)
{
    uint64_t value = 0;
    uint32_t target[2];
    if (use_window(device, offset, size, &value, false, target))
        value = read_bar(device, target[0], target[1]);
    return value;
}

static void write_window(void *device, uint64_t offset, unsigned size, uint64_t value)
{
    uint32_t target[2];
    if (use_window(device, offset, size, &value, true, target))
        write_bar(device, target[0], target[1], register_extract(value, 0, target[1]));
}

static unsigned add_capability(struct virtio *virtio, uint8_t kind, uint32_t offset, uint32_t size)
{
    struct __attribute__((packed)) {
        uint8_t length, kind, bar, padding[3];
        uint32_t offset, size, extra;
    } body = {.length = kind == CAP_NOTIFY || kind == CAP_WINDOW ? 20 : 16,
              .kind = kind,
              .bar = REGISTER_BAR,
              .offset = offset,
              .size = size,
              .extra = NOTIFY_STRIDE};
    return pci_add_capability(virtio->pci.function, PCI_CAPABILITY_VENDOR, &body, body.length - 2U);
}

static void doorbells_mark(struct virtio *virtio, uint64_t first, uv_file file)
{
    struct board_doorbells doorbells = {NOTIFY_AT + NOTIFY_STRIDE * first,
                                        NOTIFY_STRIDE * (virtio->type.queue_count - first), file};
    pci_mark_doorbells(virtio->pci.function, REGISTER_BAR, doorbells);
}

void virtio_signal_queues(struct virtio *virtio, unsigned first, uv_file file)
{
    if (file >= 0)
        doorbells_mark(virtio, first, file);
}

bool virtio_pci_attach(struct virtio *virtio, struct pci_bus *bus, unsigned slot,
                       struct error *error)
{
    static const struct board_region_ops bar_ops = {read_bar, write_bar};
    static const struct board_region_ops window_ops = {read_window, write_window};
    struct pci_identity identity = {.vendor = 0x1af4,
                                    .device = 0x1040 + virtio->type.id,
                                    .subsystem_vendor = 0x1af4,
                                    .subsystem = 0x1100,
                                    .class_code = virtio->type.pci_class,
                                    .revision = 1,
                                    .uses_intx = true};
    struct pci_function *function = pci_function_create(bus, slot, &identity, error);
    if (!function)
        return false;
    virtio->pci.function = function;
    virtio->pci.config_vector = VIRTIO_NO_VECTOR;
    pci_add_bar(function, REGISTER_BAR, PCI_BAR_MEMORY32, BAR_SIZE, &bar_ops, virtio);
    if (!virtio->type.is_notified_by_vcpu)
        doorbells_mark(virtio, 0, -1);
    pci_add_msix(function, MSIX_BAR, vector_count(virtio));
    add_capability(virtio, CAP_COMMON, COMMON_AT, COMMON_SIZE);
    add_capability(virtio, CAP_NOTIFY, NOTIFY_AT, BAR_SIZE - NOTIFY_AT);
    add_capability(virtio, CAP_ISR, ISR_AT, 1);
    if (virtio->type.config_size)
        add_capability(virtio, CAP_DEVICE, CONFIG_AT, virtio->type.config_size);
    unsigned window = add_capability(virtio, CAP_WINDOW, 0, 0);
    pci_add_config_window(function, window + 4, sizeof virtio->pci.window, &window_ops, virtio);
    return true;
}

struct board_region *virtio_add_window(struct virtio *virtio, uint8_t id, uint64_t size,
                                       const struct board_region_ops *ops, void *device)
{
    struct __attribute__((packed)) {
        uint8_t length, kind, bar, id, padding[2];
        uint32_t offset, size, offset_high, size_high;
    } body = {.length = sizeof body + 2,
              .kind = CAP_SHARED_MEMORY,
              .bar = SHARED_MEMORY_BAR,
              .id = id,
              .size = (uint32_t)size,
              .size_high = (uint32_t)(size >> 32)};
    pci_add_capability(virtio->pci.function, PCI_CAPABILITY_VENDOR, &body, sizeof body);
    return pci_add_memory_window(virtio->pci.function, SHARED_MEMORY_BAR, PCI_BAR_PREFETCHABLE,
                                 size, ops, device);
}

void virtio_pci_state(struct virtio *virtio, struct state *state)
{
    struct virtio_pci *pci = &virtio->pci;
    pci_function_state(pci->function, state, 1);
    state_u32(state, 2, &pci->device_feature_select);
    state_u32(state, 3, &pci->driver_feature_select);
    state_u16(state, 4, &pci->queue_select);
    state_u16(state, 5, &pci->config_vector);
    state_u8(state, 6, &pci->isr);
    state_bytes(state, 7, pci->window, sizeof pci->window);
    state_check(state, virtio_pci_vector_is_valid(virtio, pci->config_vector),
                "configuration vector");
    state_check(state, pci->isr <= (VIRTIO_ISR_QUEUE | VIRTIO_ISR_CONFIG), "interrupt status");
}
