#include <stdlib.h>

#include "devices/bytes.h"
#include "devices/gpu/wire.h"

enum {
    BLOCK_SIZE = 64 << 10,
    MAX_ALLOCATED = 256 << 20, /* for one command */
    MAX_OUTPUT = 16 << 20,     /* an array that the request only announces */
    MAX_CHAIN = 64,
    MAX_LINKS = 1 << 14,
};

struct wire_block {
    struct wire_block *older;
    size_t size, used;
    _Alignas(8) uint8_t bytes[];
};

struct wire_link {
    struct wire_link *older;
    const void *parent;
    VkBaseOutStructure *member;
    unsigned count;
};

static bool bad(struct wire_decoder *decoder, const char *what, const char *name)
{
    return error_set(&decoder->error, ERR_GPU_STREAM, "%s %s", name, what);
}

void *wire_allocate(struct wire_decoder *decoder, size_t size)
{
    struct wire_block *block = decoder->blocks;
    if (size > MAX_ALLOCATED - decoder->allocated) {
        bad(decoder, "is too large", "the command");
        return NULL;
    }
    size = align_up(size, 8);
    if (!block || size > block->size - block->used) {
        size_t room = max_u64(size, BLOCK_SIZE);
        if (!(block = malloc(sizeof *block + room))) {
            bad(decoder, "is out of memory", "the host");
            return NULL;
        }
        *block = (struct wire_block){.older = decoder->blocks, .size = room};
        decoder->blocks = block;
    }
    decoder->allocated += size;
    block->used += size;
    return memset(block->bytes + block->used - size, 0, size);
}

static void blocks_free(struct wire_decoder *decoder, bool keep_oldest)
{
    struct wire_block *block;
    while ((block = decoder->blocks) && (block->older || !keep_oldest)) {
        decoder->blocks = block->older;
        free(block);
    }
    if (block)
        block->used = 0;
    decoder->allocated = 0;
    decoder->links = NULL;
}

void wire_decoder_free(struct wire_decoder *decoder)
{
    blocks_free(decoder, false);
}

static inline bool take(struct wire_decoder *decoder, void *value, size_t size)
{
    size_t padded = align_up(size, 4);
    if (padded > (size_t)(decoder->end - decoder->at))
        return bad(decoder, "is cut off", "the command");
    memcpy(value, decoder->at, size);
    decoder->at += padded;
    return true;
}

static bool take_count(struct wire_decoder *decoder, uint64_t expected, const char *name)
{
    uint64_t count = 0;
    return take(decoder, &count, 8) &&
           (count == expected || bad(decoder, "has a wrong count", name));
}

static bool members_decode(struct wire_decoder *decoder, const struct wire_struct *type,
                           uint8_t *owner, bool outline);

static bool link_add(struct wire_decoder *decoder, const void *parent, void *member)
{
    unsigned count = decoder->links ? decoder->links->count + 1 : 1;
    if (count > MAX_LINKS)
        return bad(decoder, "has too many chained structs", "the command");
    struct wire_link *link = wire_allocate(decoder, sizeof *link);
    if (link) {
        *link = (struct wire_link){decoder->links, parent, member, count};
        decoder->links = link;
    }
    return link;
}

void *wire_chained(const struct wire_decoder *decoder, const void *parent, VkStructureType type)
{
    for (const struct wire_link *link = decoder->links; link; link = link->older)
        if (link->parent == parent && link->member->sType == type)
            return link->member;
    return NULL;
}

/* The types of the whole chain come first, and then its structs' members, last struct first. */
static bool chain_decode(struct wire_decoder *decoder, const struct wire_struct *parent,
                         VkBaseOutStructure *head, bool outline)
{
    const struct wire_struct *types[MAX_CHAIN];
    unsigned count = 0;
    for (;; count++) {
        uint64_t more = 0;
        uint32_t type = 0;
        if (!take(decoder, &more, 8) || (more && !take(decoder, &type, 4)))
            return false;
        if (!more)
            break;
        if (count == MAX_CHAIN || !(types[count] = wire_chain_member(parent, type)))
            return error_set(&decoder->error, ERR_GPU_STREAM, "%s cannot take a struct of type %u",
                             parent->name, type);
        for (unsigned i = 0; i < count; i++)
            if (types[i] == types[count])
                return bad(decoder, "is chained twice", types[i]->name);
    }
    while (count--) {
        VkBaseOutStructure *member = wire_allocate(decoder, types[count]->size);
        if (!member || !members_decode(decoder, types[count], (uint8_t *)member, outline))
            return false;
        member->sType = types[count]->type;
        if (outline) {
            member->pNext = head->pNext;
            head->pNext = member;
        } else if (!link_add(decoder, head, member)) {
            return false;
        }
    }
    return true;
}

static bool struct_decode(struct wire_decoder *decoder, const struct wire_struct *type,
                          uint8_t *value, bool outline)
{
    if (type->chain) {
        if (!take(decoder, value, 4))
            return false;
        if (load_le32(value) != type->type)
            return bad(decoder, "has a wrong sType", type->name);
        if (!chain_decode(decoder, type, (VkBaseOutStructure *)value, outline))
            return false;
    }
    return members_decode(decoder, type, value, outline);
}

static bool string_decode(struct wire_decoder *decoder, const struct wire_field *field, char **text)
{
    uint64_t size = 0;
    if (!take(decoder, &size, 8))
        return false;
    if (!size)
        return field->optional || bad(decoder, "is null", field->name);
    if (size > (size_t)(decoder->end - decoder->at))
        return bad(decoder, "is cut off", field->name);
    return (*text = wire_allocate(decoder, size + 1)) && take(decoder, *text, size);
}

static bool handle_decode(struct wire_decoder *decoder, const struct wire_field *field,
                          void **value, bool outline)
{
    uint64_t id = 0;
    if (!take(decoder, &id, 8))
        return false;
    if (outline || !id) {
        store_le64(value, id);
        return outline || field->nullable || bad(decoder, "is null", field->name);
    }
    *value = decoder->resolve(decoder, id, field->object_type);
    return *value || error_prefix(&decoder->error, "%s", field->name);
}

static bool is_known(const struct wire_field *field, int32_t value)
{
    for (unsigned i = 0; i < field->value_count; i++)
        if (field->values[i] == value)
            return true;
    return false;
}

static bool elements_decode(struct wire_decoder *decoder, const struct wire_field *field,
                            uint8_t *value, uint64_t count, bool outline)
{
    if (outline && field->kind <= WIRE_FLAGS)
        return true;
    if (field->kind == WIRE_PLAIN)
        return take(decoder, value, count * field->size);
    for (bool good = true; count--; value += field->size) {
        uint32_t tag;
        switch (field->kind) {
        case WIRE_ENUM:
            good = take(decoder, value, 4) && (is_known(field, (int32_t)load_le32(value)) ||
                                               bad(decoder, "has an unknown value", field->name));
            break;
        case WIRE_FLAGS:
            good = take(decoder, value, 4) && (!(load_le32(value) & ~field->mask) ||
                                               bad(decoder, "has unknown bits", field->name));
            break;
        case WIRE_HANDLE: good = handle_decode(decoder, field, (void **)value, outline); break;
        case WIRE_STRUCT: good = struct_decode(decoder, field->members, value, outline); break;
        case WIRE_STRING: good = string_decode(decoder, field, (char **)value); break;
        case WIRE_COLOR:
            good = take(decoder, &tag, 4) && take_count(decoder, 4, field->name) &&
                   take(decoder, value, 16);
            break;
        default: good = bad(decoder, "must be null", field->name);
        }
        if (!good)
            return false;
    }
    return true;
}

static bool pointer_decode(struct wire_decoder *decoder, const struct wire_field *field,
                           uint8_t *owner, bool outline)
{
    uint64_t expected = field->shape == WIRE_ARRAY ? wire_array_length(field, owner) : 1, count = 0;
    if (!take(decoder, &count, 8))
        return false;
    if (!count)
        return !expected || field->optional || bad(decoder, "is null", field->name);
    if (count != expected)
        return bad(decoder, "has a wrong count", field->name);
    if (count > (outline ? MAX_OUTPUT / field->size : (size_t)(decoder->end - decoder->at)))
        return bad(decoder, "is too long", field->name);
    uint8_t *elements = wire_allocate(decoder, count * field->size);
    memcpy(owner + field->offset, &elements, sizeof elements);
    return elements && elements_decode(decoder, field, elements, count, outline);
}

static bool members_decode(struct wire_decoder *decoder, const struct wire_struct *type,
                           uint8_t *owner, bool in_outline)
{
    for (const struct wire_field *field = type->fields; field < type->fields + type->field_count;
         field++) {
        bool outline = in_outline || field->output, good;
        uint8_t *value = owner + field->offset;
        if (field->shape >= WIRE_POINTER)
            good = pointer_decode(decoder, field, owner, outline);
        else if (outline && field->kind <= WIRE_FLAGS)
            good = true;
        else if (field->shape == WIRE_FIXED)
            good = take_count(decoder, field->count, field->name) &&
                   elements_decode(decoder, field, value, field->count, outline);
        else if (field->kind == WIRE_PLAIN && field->size == 4) /* most are */
            good = take(decoder, value, 4);
        else
            good = elements_decode(decoder, field, value, 1, outline);
        if (!good)
            return false;
    }
    return true;
}

void *wire_decode(struct wire_decoder *decoder)
{
    uint32_t number = 0;
    blocks_free(decoder, true);
    decoder->command = NULL;
    if (!take(decoder, &number, 4) || !take(decoder, &decoder->flags, 4))
        return NULL;
    const struct wire_command *command =
        number < VENUS_COMMAND_LIMIT ? venus_commands[number] : NULL;
    if (!command || !(command->place & decoder->place)) {
        error_set(&decoder->error, ERR_GPU_STREAM,
                  command ? "command %u does not belong in this stream"
                          : "command %u is not offered: Berth's Vulkan is for compute and transfer",
                  number);
        return NULL;
    }
    decoder->command = command;
    uint8_t *args = wire_allocate(decoder, command->args.size);
    return args && members_decode(decoder, &command->args, args, false) ? args : NULL;
}
