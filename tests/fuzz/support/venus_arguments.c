#include "tests/fuzz/support/venus_arguments.h"

#include <string.h>

#include "devices/gpu/objects.h"

enum { USUAL = 128, MAX_ELEMENTS = 8, MAX_BYTES = 4096, FIRST_NEW_ID = 100 };

struct inventor {
    struct input *input;
    struct gpu_context *context;
    struct wire_decoder memory; /* only for its allocations */
    bool is_huge;
};

static uint64_t usual_value(const char *name)
{
    static const struct {
        const char *part;
        uint64_t value;
    } usual[] = {{"width", 4},
                 {"height", 4},
                 {"depth", 1},
                 {"Levels", 1},
                 {"Layers", 1},
                 {"samples", 1},
                 {"Mask", 1},
                 {"usage", 15},
                 {"Size", 256},
                 {"size", 4},
                 {"range", 256},
                 {"stage", 32},
                 {"maxSets", 4},
                 {"stride", 8},
                 {"alue", 1},
                 {"ount", 1},
                 {"format", VK_FORMAT_R32_UINT}};
    for (size_t i = 0; i < sizeof usual / sizeof *usual; i++)
        if (strstr(name, usual[i].part))
            return usual[i].value;
    return 0;
}

static uint64_t number_invent(const struct wire_field *field, uint8_t byte)
{
    static const uint64_t edges[] = {0,          1,          2,
                                     3,          4,          7,
                                     8,          64,         255,
                                     4092,       4096,       1 << 16,
                                     1 << 17,    1u << 31,   UINT32_MAX - 3,
                                     UINT32_MAX, 1ull << 32, UINT64_MAX - 3,
                                     UINT64_MAX};
    uint64_t usual = usual_value(field->name);
    if (field->kind == WIRE_FLAGS)
        return (byte < USUAL ? usual : usual ^ 1ull << byte % 64) & field->mask;
    if (field->kind == WIRE_ENUM && field->value_count)
        return byte < USUAL && usual ? usual : (uint64_t)field->values[byte % field->value_count];
    return byte < USUAL ? usual : edges[byte % (sizeof edges / sizeof *edges)];
}

/* Mostly one of the right type, counted from the newest. */
static const void *object_choose(struct gpu_context *context, VkObjectType type, uint8_t byte)
{
    struct gpu_object **objects = (struct gpu_object **)gpu_table_list(&context->objects);
    size_t count = 0;
    for (struct gpu_object **at = objects; *at; at++)
        if (((*at)->type == type && !(*at)->dead) || byte == UINT8_MAX - 1)
            objects[count++] = *at;
    const void *chosen = count && byte < UINT8_MAX ? objects[count - 1 - byte % count] : NULL;
    free(objects);
    return chosen;
}

static uint64_t id_invent(struct gpu_context *context, uint8_t byte)
{
    uint64_t id = FIRST_NEW_ID;
    while (gpu_table_find(&context->objects, id))
        id++;
    return byte < USUAL ? id + byte % 2 : byte - USUAL;
}

static void *room_for(struct inventor *inventor, size_t size)
{
    void *bytes = wire_allocate(&inventor->memory, size + !size);
    require(bytes, "the fuzzer is out of memory");
    return bytes;
}

static void members_invent(struct inventor *inventor, const struct wire_struct *type,
                           uint8_t *owner, bool is_output);

static void struct_invent(struct inventor *inventor, const struct wire_struct *type, void *value,
                          bool is_output)
{
    uint8_t byte = type->chain ? input_number(inventor->input, 1) : 0;
    size_t choices = 0;
    while (byte >= USUAL && type->chain[choices])
        choices++;
    if (choices) {
        const struct wire_struct *extension = type->chain[byte % choices];
        VkBaseOutStructure *next = room_for(inventor, extension->size);
        next->sType = extension->type;
        members_invent(inventor, extension, (uint8_t *)next, is_output);
        ((VkBaseOutStructure *)value)->pNext = next;
    }
    members_invent(inventor, type, value, is_output);
}

static void element_invent(struct inventor *inventor, const struct wire_field *field,
                           uint8_t *value, bool is_output)
{
    if (field->kind == WIRE_STRUCT) {
        struct_invent(inventor, field->members, value, is_output);
        return;
    }
    uint8_t byte = input_number(inventor->input, 1);
    if (field->kind <= WIRE_FLAGS)
        bytes_store(value, field->size, number_invent(field, byte));
    else if (field->kind == WIRE_HANDLE && is_output)
        store_le64(value, id_invent(inventor->context, byte));
    else if (field->kind == WIRE_HANDLE)
        *(const void **)value = object_choose(inventor->context, field->object_type, byte);
    else if (field->kind == WIRE_STRING)
        *(const char **)value = byte < USUAL ? "add" : "other";
}

static void members_invent(struct inventor *inventor, const struct wire_struct *type,
                           uint8_t *owner, bool is_output)
{
    for (const struct wire_field *field = type->fields;
         field < type->fields + type->field_count && !inventor->is_huge; field++) {
        uint8_t *value = owner + field->offset;
        uint64_t count = field->shape == WIRE_FIXED ? field->count : 1;
        if (field->kind == WIRE_ABSENT || (field->shape >= WIRE_POINTER && field->optional &&
                                           input_number(inventor->input, 1) >= 3 * USUAL / 2))
            continue;
        if (field->shape == WIRE_ARRAY) {
            count = wire_array_length(field, owner);
            inventor->is_huge = count > (field->kind == WIRE_PLAIN ? MAX_BYTES : MAX_ELEMENTS);
        }
        if (field->shape >= WIRE_POINTER && !inventor->is_huge)
            value = *(void **)value = room_for(inventor, count * field->size);
        for (uint64_t i = 0; i < min_u64(count, MAX_ELEMENTS) && !inventor->is_huge; i++)
            element_invent(inventor, field, value + i * field->size, is_output || field->output);
    }
}

bool venus_command_invent(struct wire_bytes *out, uint32_t number, struct gpu_context *context,
                          struct input *input)
{
    struct inventor inventor = {.input = input, .context = context};
    const struct wire_struct *type = &venus_commands[number]->args;
    uint8_t *args = room_for(&inventor, type->size);
    members_invent(&inventor, type, args, false);
    if (!inventor.is_huge)
        wire_encode_request(out, number, args);
    wire_decoder_free(&inventor.memory);
    return !inventor.is_huge;
}
