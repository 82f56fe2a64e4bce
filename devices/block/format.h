/* Image files as the daemon sees them. Every call blocks, and none closes a descriptor. */
#pragma once

#include <stdint.h>
#include <uv.h>

#include "common/error.h"
#include "common/yield.h"

#define BLOCK_SECTOR_SIZE 512
#define BLOCK_SIZE_MAX (UINT64_C(64) << 40)
#define BLOCK_OVERLAY_CLUSTER_SIZE (64 << 10)
#define BLOCK_LAYERS_MAX 256
#define BLOCK_BACKING_NAME_MAX 1023

/* Only raw and qcow2 can be written. Store formats by name. */
enum block_format {
    BLOCK_RAW,
    BLOCK_QCOW2,
    BLOCK_VDI,
    BLOCK_VMDK,
    BLOCK_VHD,
    BLOCK_VHDX,
    BLOCK_VMDK_EXTENT, /* a sparse file that a descriptor names; it has no name of its own */
};

const char *block_format_name(enum block_format format);
bool block_format_parse(const char *name, enum block_format *format);
bool block_format_is_writable(enum block_format format);

/* Refuses, by name, a file that is no disk, such as an archive or a web page. Detect once and
 * record the answer: a guest can write any header into a raw disk. */
bool block_format_detect(uv_file file, enum block_format *format, struct error *error);

/* Refuses a piece of a split VMDK, which only its name tells from a raw disk. */
bool block_name_check(const char *path, struct error *error);
bool block_name_is_extent(const char *path); /* of any kind that a VMDK descriptor names */

/* A disk is a chain of these, newest first. What a layer lacks is read from the next. */
struct block_layer {
    uv_file file;
    enum block_format format;
};

/* A UUID in lower case, or a number in hexadecimal; "" for none. */
struct block_id {
    char text[40];
};

/* Of a UUID that is written out, perhaps in braces. */
struct block_id block_id_of_text(const char *text);

struct block_description {
    uint64_t size;         /* as the guest sees it */
    uint64_t cluster_size; /* 0 if it has none */
    bool is_read_only;     /* it has a feature that Berth only reads, though it writes the format */
    /* What the image says lies under it, or "". Untrusted: follow it only if the user allows. */
    char backing_name[BLOCK_BACKING_NAME_MAX + 1];
    char backing_format[16]; /* "" when the image does not say */
    /* A differencing image knows its parent by `id`. If it has none for it, it has a name. */
    struct block_id id, parent_id;
    struct block_id other_parent_id; /* a VHDX may name the id that its parent gets in a merge */
    /* A VMDK's changes when it is written to, which spoils its children. */
    struct block_id content_id, parent_content_id;
};

bool block_has_parent(const struct block_description *description);

/* Fails with "damaged_image" or "unsupported_image", naming the fault or the feature. */
bool block_layer_describe(struct block_layer layer, struct block_description *description,
                          struct error *error);

/* The same from the header alone: quick, and safe on a layer that a machine is writing. */
bool block_layer_glance(struct block_layer layer, struct block_description *description,
                        struct error *error);

/* Writes and syncs an empty qcow2 image into the empty `file`. It may be larger than the layers
 * under it. Berth never reads `backing_name` back: it is for other tools, and may be NULL. */
bool block_overlay_create(uv_file file, uint64_t size, const char *backing_name,
                          enum block_format backing_format, struct error *error);

/* Makes a raw or qcow2 layer at least `size` bytes large. */
bool block_layer_grow(struct block_layer layer, uint64_t size, struct error *error);

/* Copies what a guest would see through `layers` into the empty `target`, as one sparse raw or
 * qcow2 image, and syncs it. */
bool block_chain_convert(const struct block_layer *layers, unsigned count,
                         struct block_layer target, struct error *error);

/* `size` bytes of a layer from `start` on, which belong at `offset` of a disk. */
struct block_piece {
    struct block_layer layer; /* without a file, they are zeros */
    uint64_t start, size, offset;
    bool is_over_data; /* the target may have other than zeros there */
};

/* Hears how many bytes of a job are done. Returns false to end it, and then sets `error`. */
struct block_watcher {
    bool (*goes_on)(struct block_watcher *watcher, uint64_t done, struct error *error);
};

/* Copies what the piece holds into a raw file, and leaves the rest. It does not sync. */
bool block_piece_paste(struct block_piece piece, uv_file target, struct block_watcher *watcher,
                       struct error *error);

/* Writes what a guest would see into the empty `target`, as a stream-optimized VMDK. */
bool block_chain_write_vmdk(const struct block_layer *layers, unsigned count, uv_file target,
                            struct block_watcher *watcher, struct error *error);

/* Two ways to make layers needless. Neither changes what the whole chain shows at any moment, so
 * one that was cut off is simply done again. Both sync what they write.
 *
 * The first copies all that the top `upper` layers hold into the next one, which grows if it must.
 * The second copies what the second layer holds, and the first does not, into the first. */
bool block_chain_commit(const struct block_layer *layers, unsigned count, unsigned upper,
                        yield_count *waiters, struct error *error);
bool block_chain_absorb(const struct block_layer *layers, unsigned count, yield_count *waiters,
                        struct error *error);

/* Reads what a guest would see, such as a partition table. */
bool block_chain_read(const struct block_layer *layers, unsigned count, uint64_t offset, void *data,
                      size_t size, struct error *error);
