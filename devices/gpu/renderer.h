/* Runs a guest's Vulkan compute work, sent in the Venus protocol, on one of the host's GPUs.
 *
 * Calls may come from any thread, one at a time. None but gpu_renderer_state(), gpu_blob_unshare()
 * and gpu_renderer_destroy() waits for the GPU. Contexts and blobs go by the guest's own numbers,
 * so a saved state needs no translation. Every argument that stems from the guest is checked here.
 */
#pragma once

#include "common/error.h"
#include "devices/gpu_shares.h"
#include "devices/state.h"
#include "devices/window_limits.h"

enum {
    GPU_CAPSET_ID = 4,
    GPU_CAPSET_VERSION = 0,
    GPU_CAPSET_SIZE = 160,
    GPU_TIMELINES = 64,
    GPU_MAX_CARDS = 16,
    GPU_MAX_CONTEXTS = 128,
};

/* Fastest first. */
enum gpu_kind { GPU_DISCRETE, GPU_INTEGRATED, GPU_VIRTUAL, GPU_OTHER, GPU_SOFTWARE };

struct gpu_card {
    char name[256];
    char driver[520]; /* name and version */
    enum gpu_kind kind;
    uint64_t memory;      /* its largest heap of device memory, in bytes */
    const char *unusable; /* why guests cannot use it, or NULL */

    uint64_t import_limit;    /* the largest allocation of our own pages; 0 if it takes none */
    bool has_cached_memory;   /* that is mappable and coherent */
    bool has_uncounted_pages; /* see WINDOW_NEEDS_COUNTED_PAGES */
    bool never_evicts;        /* what is allocated in its own memory stays there */
};

struct gpu_cards {
    unsigned count;
    struct gpu_card cards[GPU_MAX_CARDS];
};

const char *gpu_kind_name(enum gpu_kind kind);

/* Loads the host's drivers into this process. Fails, saying why, unless they offer some card. */
bool gpu_cards_list(struct gpu_cards *cards, struct error *error);

/* `choice` is an index into the list, or part of a name in any letter case. NULL or "" takes the
 * fastest usable card, which may be GPU_SOFTWARE: the caller must then tell the user. */
bool gpu_cards_choose(const struct gpu_cards *cards, const char *choice, unsigned *index,
                      struct error *error);

/* Whether guests can use it through a window with these limits, and if not, why. */
bool gpu_card_suits(const struct gpu_card *card, unsigned window_limits, struct error *error);

struct gpu_renderer_setup {
    const char *choice;     /* as for gpu_cards_choose() */
    uint64_t memory_limit;  /* over all contexts, in bytes; 0 for all of the card's heaps */
    unsigned window_limits; /* of enum window_limit */
    /* If not NULL, the state that is loaded next shares what no shader has written: it borrows
     * these allocations, and can lend the others. The files stay the caller's. */
    const struct gpu_shares *borrowed;
    /* Asks for gpu_fence_take(), and for another try of a blob that was GPU_BLOB_LATER. It comes
     * from any thread, also from within a call, and must only wake another or set a flag. */
    void (*wake)(void *device);
    void *device;
};

struct gpu_renderer;

/* Starts paused. */
struct gpu_renderer *gpu_renderer_create(const struct gpu_renderer_setup *setup,
                                         struct error *error);
void gpu_renderer_destroy(struct gpu_renderer *renderer);
const struct gpu_card *gpu_renderer_card(const struct gpu_renderer *renderer);
void gpu_renderer_capset(const struct gpu_renderer *renderer, uint8_t capset[GPU_CAPSET_SIZE]);

struct gpu_usage {
    uint64_t memory, memory_limit;
    uint64_t shared_memory; /* part of `memory` */
    unsigned contexts;
    uint64_t repeated_recordings; /* those that the driver had already */
};

struct gpu_usage gpu_renderer_usage(struct gpu_renderer *renderer);

/* The shared allocations that the guest has not written to. The caller closes their files. */
void gpu_renderer_lend(struct gpu_renderer *renderer, struct gpu_shares *shares);

/* The renderer never touches guest RAM, so pausing only stops it from starting more commands. */
void gpu_renderer_pause(struct gpu_renderer *renderer);
void gpu_renderer_resume(struct gpu_renderer *renderer);

/* While paused, inside a group of the caller's. Saving waits for the GPU to finish its work. Load
 * into a new renderer, then map each blob again from gpu_blob_find(): addresses change. */
void gpu_renderer_state(struct gpu_renderer *renderer, struct state *state);

/* False if the id is 0 or taken, or there are too many. `name` is the guest's, for the log. */
bool gpu_context_create(struct gpu_renderer *renderer, uint32_t context, const char *name,
                        size_t name_size);

/* Frees all that it holds. Its blobs stay valid until each is destroyed, and its outstanding fences
 * are signalled. False if there is no such context. */
bool gpu_context_destroy(struct gpu_renderer *renderer, uint32_t context);

/* Takes a SUBMIT_3D payload, which the guest must not be able to change during the call. It is
 * quick, and wakes an idle ring, so it is best called on the vCPU that rang. False if the context
 * is unknown or dead; a bad stream kills its context, and says why in the log. */
bool gpu_context_submit(struct gpu_renderer *renderer, uint32_t context, const void *commands,
                        size_t size);

struct gpu_fence {
    uint32_t context;
    uint32_t timeline; /* virtio-gpu's ring_idx */
    uint64_t id;
};

/* Signals after all that the context has submitted and, on a timeline other than 0, after the work
 * of that timeline's queue; each timeline's fences signal in order, also if the context dies or the
 * card is lost. False if the fence is refused: answer its command at once. */
bool gpu_fence_create(struct gpu_renderer *renderer, const struct gpu_fence *fence);

/* The next signalled fence, if there is one. Those not yet taken are part of the saved state. */
bool gpu_fence_take(struct gpu_renderer *renderer, struct gpu_fence *fence);

/* The values of virtio-gpu's map_info. */
enum gpu_cache { GPU_CACHED = 1, GPU_WRITE_COMBINED = 3 };

struct gpu_blob {
    void *bytes;   /* page-aligned; NULL for memory that the host cannot map */
    uint64_t size; /* whole pages */
    enum gpu_cache cache;
    bool is_shared; /* with other VMs, and so without bytes until gpu_blob_unshare() */
};

enum gpu_blob_result {
    GPU_BLOB_MADE,
    GPU_BLOB_LATER, /* the context has yet to allocate it: keep the command, and retry on wake */
    GPU_BLOB_INVALID,
    GPU_BLOB_NO_MEMORY,
};

/* A HOST3D blob: zeroed shared memory if `blob_id` is 0, or else that VkDeviceMemory. It belongs to
 * its context from the start, so CTX_ATTACH_RESOURCE needs no call. */
enum gpu_blob_result gpu_blob_create(struct gpu_renderer *renderer, uint32_t context,
                                     uint32_t resource, uint64_t blob_id, uint64_t size);

/* What it finds stays valid, whatever else the guest does, until gpu_blob_destroy(). */
bool gpu_blob_find(struct gpu_renderer *renderer, uint32_t resource, struct gpu_blob *blob);

/* Gives the VM its own copy, as the guest is about to touch it. If the card has no room, the
 * context dies, and the blob shows zeros. */
void gpu_blob_unshare(struct gpu_renderer *renderer, uint32_t resource);

/* Take it out of the guest's window first. Ignores an unknown resource. */
void gpu_blob_destroy(struct gpu_renderer *renderer, uint32_t resource);
