/* An engine runs vCPUs with their local APICs. The machine owns the threads and all else. */
#pragma once

#include "common/error.h"
#include "vmm/x86/cpu_state.h"

enum { ENGINE_MAX_CPUS = 64, ENGINE_CODE_LIST_MAX = 17 << 20 };

/* What a vCPU asks of the machine, on its own thread. Sizes are 1, 2, 4 or 8. */
struct engine_bus {
    void *machine;
    uint64_t (*port_read)(void *machine, uint16_t port, unsigned size);
    void (*port_write)(void *machine, uint16_t port, unsigned size, uint64_t value);
    uint64_t (*mmio_read)(void *machine, uint64_t address, unsigned size);
    void (*mmio_write)(void *machine, uint64_t address, unsigned size, uint64_t value);
    void (*level_eoi)(void *machine, uint8_t vector);
    uint8_t (*pic_acknowledge)(void *machine);
    /* Whether the address is a doorbell. If so, the engine may signal `file` instead of making the
     * write. If `file` is negative, it may make the write later, from another thread and without
     * its value. */
    bool (*is_doorbell)(void *machine, uint64_t address, int *file);
    /* Called when the engine cannot emulate an MMIO access. It maps some device memory whose
     * mapping was put off until its first use. Returns true if it did, and the instruction should
     * be retried. */
    bool (*map_waiting)(void *machine);
};

/* Slower ways round what a host's hypervisor gets wrong. The guest sees none of them. */
enum engine_fallback {
    ENGINE_NO_DIRTY_LOG = 1 << 0,  /* changed pages are found by reading them, in a pause */
    ENGINE_NO_DISCARD = 1 << 1,    /* the pages that a balloon reports are kept */
    ENGINE_NO_FILE_VIEWS = 1 << 2, /* saved memory is read in, not mapped */
    ENGINE_NO_EXTRAS = 1 << 3,     /* the engine asks for nothing that only adds speed */
    ENGINE_NO_DOORBELLS = 1 << 4,  /* `ioeventfd` is off, even if a saved state has it on */
};

struct engine_config {
    unsigned cpus;
    unsigned fallbacks;            /* of enum engine_fallback */
    bool has_gpu;                  /* window slots may hold the memory of a GPU's driver */
    const struct x86_model *model; /* outlives the engine */
    struct engine_bus bus;
};

/* Page-aligned host memory in the guest's physical space. Writes to a read-only slot go to
 * mmio_write. Slots do not overlap. */
struct engine_slot {
    uint64_t address, size;
    uint8_t *host;
    bool read_only;
    /* A device's memory, which is writable and holds plain data only: no code, page tables or
     * paravirtual records. There may be thousands of these, and only a few dozen other slots. */
    bool window;
};

struct engine_msi {
    uint64_t address;
    uint32_t data;
};

enum engine_stop {
    ENGINE_KICKED,
    ENGINE_TRIPLE_FAULT,
    ENGINE_FAILED, /* the error says why */
};

typedef bool engine_page_test(void *context, uint64_t address);
typedef void engine_counter_visitor(void *context, const char *name, uint64_t count);

struct engine {
    const struct engine_ops *ops;
};

struct engine_ops {
    const char *name;

    /* Whether this host runs real guests on the engine at a useful speed, and if not, why. */
    bool (*probe)(struct error *why_not);

    /* Clears the bits of the features that a guest is not to boot with here. May be NULL. */
    void (*limit_features)(uint32_t *words);

    /* Those of enum window_limit that apply on this host. May be NULL. */
    unsigned (*window_limits)(void);

    /* The engine starts paused, with its vCPUs and clock in the power-on state. */
    struct engine *(*create)(const struct engine_config *config, struct error *error);
    void (*destroy)(struct engine *engine);

    /* From any thread, a vCPU's inside a bus call included. Once unmap() returns, no vCPU starts
     * an access to the slot, but one may be under way: keep the host memory until settle(). */
    bool (*map)(struct engine *engine, const struct engine_slot *slot, struct error *error);
    void (*unmap)(struct engine *engine, uint64_t address);

    /* Waits until no vCPU can reach the windows unmapped so far. Not from a vCPU's thread, nor with
     * a lock that a bus call takes. NULL if unmap() has seen to that. */
    void (*settle)(struct engine *engine);

    /* Tracking writes takes the guest's huge pages away, so it is on only during a live snapshot.
     * Such an engine lets it start and stop while the vCPUs run. */
    bool has_costly_log;

    /* Each small page costs the guest a fault, so restored memory is moved into huge ones. */
    bool wants_huge_pages;

    /* Starts afresh, or stops, noting which pages of the RAM slot at `address` the vCPUs and the
     * engine write. Only while paused. It leaves out memory_written(). */
    bool (*track_writes)(struct engine *engine, uint64_t address, bool on, struct error *error);

    /* Fills `pages`, one bit for each 4 KiB of that slot in whole words, with those written since
     * the last call, and perhaps a few more. A write that a copy made after this call could miss is
     * in the next call. From one thread at a time, where settle() may be called. */
    bool (*collect_writes)(struct engine *engine, uint64_t address, uint64_t *pages,
                           struct error *error);

    /* Something other than a vCPU wrote to mapped memory. NULL where hardware sees to it. */
    void (*memory_written)(struct engine *engine, uint64_t address, uint64_t size);

    /* Doorbells have moved. May be NULL. */
    void (*forget_doorbells)(struct engine *engine);

    /* Runs, halts included, until a kick. Each vCPU keeps one thread for life. The state is then
     * between instructions. A kick that finds the vCPU outside run() ends the next call. */
    enum engine_stop (*run)(struct engine *engine, unsigned cpu, struct error *error);
    void (*kick)(struct engine *engine, unsigned cpu);

    void (*send_msi)(struct engine *engine, struct engine_msi msi);
    void (*set_pic_output)(struct engine *engine, bool level);
    /* The IOAPIC's entries as messages, so that the engine knows whose EOI to report. */
    void (*set_ioapic_routes)(struct engine *engine, const struct engine_msi *routes,
                              unsigned count);

    /* Stop and start the clock, while no vCPU is in run(). Once paused, the engine writes nothing
     * to guest memory. */
    void (*pause)(struct engine *engine);
    bool (*resume)(struct engine *engine, struct error *error);

    /* Only while paused. Set the clock before the vCPUs. */
    void (*get_clock)(struct engine *engine, struct x86_clock *clock);
    bool (*set_clock)(struct engine *engine, const struct x86_clock *clock, struct error *error);
    bool (*get_cpu)(struct engine *engine, unsigned cpu, struct x86_cpu_state *state,
                    struct error *error);
    bool (*set_cpu)(struct engine *engine, unsigned cpu, const struct x86_cpu_state *state,
                    struct error *error);

    /* Lists the guest code that has run so far; the caller frees the list, which may be NULL. It
     * leaves out the pages that track_writes() has noted or `is_changed` reports. From any thread
     * but a vCPU's. An engine that translates nothing lacks this member. */
    void *(*list_code)(struct engine *engine, engine_page_test *is_changed, void *context,
                       size_t *size);

    /* Totals over all vCPUs, from any thread at any time. */
    void (*counters)(struct engine *engine, engine_counter_visitor *visit, void *context);
};

static inline unsigned engine_window_limits(const struct engine_ops *ops)
{
    return ops->window_limits ? ops->window_limits() : 0;
}

/* Translates a list from list_code() for the next soft engine that this process creates, and takes
 * ownership of it. A list that is malformed, or does not fit that machine, has no effect. */
void soft_prepare_code(void *list, size_t size, const _Atomic bool *should_stop);

extern const struct engine_ops soft_engine;
extern const struct engine_ops kvm_engine; /* Linux only */
extern const struct engine_ops whp_engine; /* Windows only */
