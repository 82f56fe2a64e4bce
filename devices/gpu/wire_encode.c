#include "devices/bytes.h"
#include "devices/gpu/wire.h"

enum mode { REQUEST, OUTLINE, REPLY };

uint64_t wire_array_length(const struct wire_field *field, const uint8_t *owner)
{
    const uint8_t *at = owner + field->length_at;
    if (field->length_indirect)
        at = *(const uint8_t *const *)at + field->length_inner;
    uint64_t length = field->length_size == 8 ? load_le64(at) : load_le32(at);
    return field->length_in_bytes ? length / field->size : length;
}

const struct wire_struct *wire_chain_member(const struct wire_struct *parent, uint32_t type)
{
    const struct wire_struct *const *member = parent->chain;
    while (*member && (*member)->type != type)
        member++;
    return *member;
}

static void put(struct wire_bytes *out, const void *data, size_t size)
{
    wire_bytes_add(out, data, size);
    wire_bytes_add(out, "\0\0\0", -size % 4);
}

static void put32(struct wire_bytes *out, uint32_t value)
{
    put(out, &value, 4);
}

static void put64(struct wire_bytes *out, uint64_t value)
{
    put(out, &value, 8);
}

static void field_encode(struct wire_bytes *out, const struct wire_field *field,
                         const uint8_t *owner, enum mode mode);

/* `head` is the type that says what may be chained. */
static void struct_encode(struct wire_bytes *out, const struct wire_struct *head,
                          const struct wire_struct *type, const void *value, enum mode mode)
{
    if (type->chain) {
        const VkBaseInStructure *next = ((const VkBaseInStructure *)value)->pNext;
        put32(out, type->type);
        put64(out, next != NULL);
        if (next)
            struct_encode(out, head, wire_chain_member(head, next->sType), next, mode);
    }
    for (unsigned i = 0; i < type->field_count; i++)
        field_encode(out, &type->fields[i], value, mode);
}

static void element_encode(struct wire_bytes *out, const struct wire_field *field,
                           const uint8_t *value, enum mode mode)
{
    if (field->kind == WIRE_STRUCT) {
        struct_encode(out, field->members, field->members, value, mode);
    } else if (field->kind == WIRE_HANDLE) {
        const uint64_t *object = *(const uint64_t *const *)value;
        put64(out, mode == REQUEST && object ? *object : load_le64(value));
    } else if (field->kind == WIRE_STRING) {
        const char *text = *(const char *const *)value;
        size_t size = text ? strlen(text) + 1 : 0;
        put64(out, size);
        put(out, text, size);
    } else {
        put32(out, 2); /* the union's member: any will do */
        put64(out, 4);
        put(out, value, 16);
    }
}

static void field_encode(struct wire_bytes *out, const struct wire_field *field,
                         const uint8_t *owner, enum mode mode)
{
    const uint8_t *value = owner + field->offset;
    bool plain = field->kind <= WIRE_FLAGS;
    uint64_t count = 1;
    if (field->shape >= WIRE_POINTER) {
        value = *(const uint8_t *const *)value;
        count = !value ? 0 : field->shape == WIRE_ARRAY ? wire_array_length(field, owner) : 1;
        put64(out, count);
    } else if (field->shape == WIRE_FIXED && !(plain && mode == OUTLINE)) {
        put64(out, count = field->count);
    }
    if (plain && mode != OUTLINE)
        put(out, value, count * field->size);
    for (uint64_t i = 0; !plain && i < count; i++)
        element_encode(out, field, value + i * field->size, mode);
}

void wire_encode_request(struct wire_bytes *out, uint32_t number, const void *args)
{
    const struct wire_struct *type = &venus_commands[number]->args;
    put32(out, number);
    put32(out, 0);
    for (unsigned i = 0; i < type->field_count; i++)
        field_encode(out, &type->fields[i], args, type->fields[i].output ? OUTLINE : REQUEST);
}

void wire_encode_reply(struct wire_bytes *out, uint32_t number, const void *args)
{
    const struct wire_command *command = venus_commands[number];
    put32(out, number);
    put(out, args, command->result_size);
    for (unsigned i = 0; i < command->args.field_count; i++)
        if (command->args.fields[i].replied)
            field_encode(out, &command->args.fields[i], args, REPLY);
}
