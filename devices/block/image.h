/* The inside of the formats. A driver says where each byte of the disk lies; reading, and reading
 * through a chain, are common to all. Any thread may call, and calls block unless they say not. */
#pragma once

#include "devices/block/file.h"
#include "devices/block/format.h"

enum block_extent_kind {
    BLOCK_ABSENT, /* look in the layer below */
    BLOCK_ZEROS,
    BLOCK_PLAIN,   /* at `location` in the file */
    BLOCK_PACKED,  /* within one compressed cluster, which `location` names to the driver */
    BLOCK_UNKNOWN, /* finding out would block */
};

struct block_extent {
    enum block_extent_kind kind;
    bool shared; /* plain, but not to be written in place */
    uint64_t size;
    uint64_t location;
    struct block_image *image;
};

enum { BLOCK_UNPACKED_SLOTS = 8 };

struct block_image {
    const struct block_driver *driver;
    struct block_file *file;
    struct block_image *below;
    bool writable;
    struct block_description description;
    uint64_t cluster_size;
    void *details; /* the driver's */
    struct block_unpacked {
        uv_mutex_t lock;
        uint64_t location;
        void *cluster;
    } unpacked[BLOCK_UNPACKED_SLOTS];
};

struct block_driver {
    /* Sets the description, and `cluster_size` if there can be packed extents. `close` follows
     * even when this fails. */
    bool (*open)(struct block_image *image, struct error *error);
    void (*close)(struct block_image *image);
    /* Describes at least one and at most `size` bytes. With no `error` it must not block, and
     * answers BLOCK_UNKNOWN where it would block or fail. */
    bool (*map)(struct block_image *image, uint64_t offset, uint64_t size,
                struct block_extent *extent, struct error *error);
    bool (*unpack)(struct block_image *image, uint64_t location, void *cluster,
                   struct error *error);

    /* NULL in the formats that are only read. */
    bool (*write)(struct block_image *image, uint64_t offset, struct block_data data,
                  struct error *error);
    bool (*clear)(struct block_image *image, uint64_t offset, uint64_t size, bool must_be_zero,
                  struct error *error);
    bool (*flush)(struct block_image *image, struct error *error);
    bool (*grow)(struct block_image *image, uint64_t size, struct error *error);
};

extern const struct block_driver block_raw, block_qcow2, block_vdi, block_vmdk, block_vhd,
    block_vhdx, block_vmdk_extent;

const struct block_driver *block_format_driver(enum block_format format);

/* Takes over `file`, which is from malloc, and `below`, even when it fails. */
struct block_image *block_image_open(struct block_file *file, enum block_format format,
                                     bool writable, struct block_image *below, struct error *error);
struct block_image *block_chain_open(const struct block_layer *layers, unsigned count,
                                     bool writable, struct error *error);

/* Closes the whole chain, without a flush. */
void block_image_close(struct block_image *image);

/* As a driver's `map`, but through the chain, so never BLOCK_ABSENT. */
bool block_image_map(struct block_image *image, uint64_t offset, uint64_t size,
                     struct block_extent *extent, struct error *error);
bool block_image_read(struct block_image *image, uint64_t offset, struct block_data data,
                      struct error *error);

/* How many of an extent's first bytes are known to be zeros without reading them. */
uint64_t block_leading_zeros(const struct block_extent *extent);

#define BLOCK_TOO_LARGE "a disk of more than 64 TiB"
#define BLOCK_SPLIT_PIECE "one piece of a split VMDK; give its descriptor to `berth image import`"

/* For drivers. The three failures return false, and accept a NULL `error`. */
bool block_damaged(struct error *error, const char *format, ...)
    __attribute__((format(gnu_printf, 2, 3)));
bool block_unsupported(struct error *error, const char *feature);
bool block_no_memory(struct error *error);

/* Both fail, naming `what`, unless all the bytes are in the file. Free what is loaded. */
bool block_image_holds(const struct block_image *image, uint64_t offset, uint64_t size,
                       const char *what, struct error *error);
void *block_image_load(struct block_image *image, uint64_t offset, size_t size, const char *what,
                       struct error *error);

/* Inflates at most one cluster and returns its size, or 0. `window_bits` is as zlib's. */
size_t block_inflate(const void *packed, size_t packed_size, void *cluster, size_t cluster_size,
                     int window_bits);
