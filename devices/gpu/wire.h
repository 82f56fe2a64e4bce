/* The Venus wire format: a codec driven by the tables that protocol/generate.py writes.
 *
 * A command is its number, its flags and its parameters, little-endian and padded to 4 bytes.
 * Pointers, arrays and strings start with a 64-bit count. A struct is its type, its chain of
 * further structs, then its members. A request holds only the outline of each output. */
#pragma once

#include <stddef.h>
#include <venus_protocol.h>

#include "common/error.h"

enum wire_kind {
    WIRE_PLAIN,
    WIRE_ENUM,
    WIRE_FLAGS,
    WIRE_HANDLE,
    WIRE_STRUCT,
    WIRE_STRING,
    WIRE_COLOR,
    WIRE_ABSENT, /* a pointer that is always null */
};

enum wire_shape { WIRE_VALUE, WIRE_FIXED, WIRE_POINTER, WIRE_ARRAY };

struct wire_field {
    const char *name;
    uint16_t offset, size; /* the size is that of one element */
    uint8_t kind, shape;
    bool optional; /* the pointer may be null */
    bool nullable; /* the handles may be null */
    bool output;   /* the host fills it in */
    bool replied;
    bool length_indirect, length_in_bytes;
    uint8_t length_size;
    uint16_t length_at, length_inner;
    uint16_t count, value_count;
    union {
        const struct wire_struct *members;
        const int32_t *values;
        uint64_t mask;
        VkObjectType object_type;
    };
};

struct wire_struct {
    const char *name;
    const struct wire_field *fields;
    uint16_t size, field_count;
    uint32_t type;
    const struct wire_struct *const *chain; /* what may extend it; NULL if it has no type */
};

/* The streams that carry commands. Vulkan's own may be in any but the virtqueue. */
enum wire_place {
    WIRE_VIRTQUEUE = 1,
    WIRE_RING = 2,
    WIRE_NESTED = 4,
    WIRE_RESTORE = 8,
    WIRE_VULKAN = WIRE_RING | WIRE_NESTED | WIRE_RESTORE,
};

struct wire_command {
    uint32_t number;
    struct wire_struct args;
    bool (*run)(struct venus_call *call, void *args);
    enum wire_place place;
    uint8_t result_size; /* the arguments start with the result */
    bool recorded;       /* into the command buffer that it names first */
    bool takes_hollow;   /* objects whose creation failed */
};

struct venus_extension {
    const char *name;
    uint32_t number;
    VkStructureType features_type;
    uint32_t features_size; /* 0 if it has no features beyond Vulkan 1.2's */
    VkStructureType properties_type;
    uint32_t properties_size;
    bool is_in_1_3, is_for_layer;
};

/* A SPIR-V capability and a feature that allows it; an offset of 0 if it needs none. */
struct venus_capability {
    uint32_t capability;
    VkStructureType features_type;
    uint32_t offset;
};

enum { VENUS_FORMAT_LIMIT = VK_FORMAT_ASTC_12x12_SRGB_BLOCK + 1, WIRE_WANTS_REPLY = 1 };

extern const struct wire_command *const venus_commands[VENUS_COMMAND_LIMIT];
extern const struct venus_extension venus_extensions[VENUS_EXTENSION_COUNT];
extern const struct venus_capability venus_capabilities[];  /* ends with UINT32_MAX */
extern const uint8_t venus_texel_sizes[VENUS_FORMAT_LIMIT]; /* 0 unless plain colour */

/* Bytes that grow. Once an allocation fails, they stay `failed` and take no more. */
struct wire_bytes {
    uint8_t *bytes;
    size_t size, capacity;
    bool failed;
};

void *wire_bytes_extend(struct wire_bytes *bytes, size_t size); /* NULL on failure */
void wire_bytes_add(struct wire_bytes *bytes, const void *data, size_t size);
void wire_bytes_drop_front(struct wire_bytes *bytes, size_t size);
void wire_bytes_free(struct wire_bytes *bytes);

struct wire_decoder;

/* Turns an input handle's id into the pointer that stands for it in the arguments, and whose
 * target starts with that id. Output handles stay ids. */
typedef void *wire_resolver(struct wire_decoder *decoder, uint64_t id, VkObjectType type);

struct wire_decoder {
    const uint8_t *at, *end; /* not memory that the guest can change */
    enum wire_place place;
    wire_resolver *resolve;
    struct error error;

    /* Of the latest command. */
    const struct wire_command *command;
    uint32_t flags;
    struct wire_link *links;
    struct wire_block *blocks;
    size_t allocated;
};

/* The next command's arguments, valid until the next call; NULL with `error` set if it is bad.
 * Inputs come with a null pNext, so nothing reaches a driver unless a handler asks for it. */
void *wire_decode(struct wire_decoder *decoder);
void *wire_chained(const struct wire_decoder *decoder, const void *parent, VkStructureType type);
void *wire_allocate(struct wire_decoder *decoder, size_t size); /* zeroed, with the arguments */
void wire_decoder_free(struct wire_decoder *decoder);

uint64_t wire_array_length(const struct wire_field *field, const uint8_t *owner);
const struct wire_struct *wire_chain_member(const struct wire_struct *parent, uint32_t type);

#define VENUS_NUMBER(name) venus_##name##_number
#define WIRE_REQUEST(out, name, ...)                                                               \
    wire_encode_request(out, VENUS_NUMBER(name), &(struct venus_##name){__VA_ARGS__})

void wire_encode_request(struct wire_bytes *out, uint32_t number, const void *args);
void wire_encode_reply(struct wire_bytes *out, uint32_t number, const void *args);
