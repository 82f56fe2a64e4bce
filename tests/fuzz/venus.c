/* The Venus decoder, and the checks of shaders. No driver is loaded.
 * An input is a shader, or names a command, which is written from its table and then changed. */
#include "devices/gpu/spirv.h"
#include "devices/gpu/wire.h"
#include "tests/fuzz/support/input.h"

enum { OBJECTS = 16 };

/* Every number in the command is `count`, so that all lengths agree. */
struct writer {
    struct wire_bytes out;
    uint32_t count, choices;
};

static void put(struct writer *writer, unsigned size, uint64_t value)
{
    wire_bytes_add(&writer->out, &value, size);
}

static bool choose(struct writer *writer)
{
    bool choice = writer->choices & 1;
    writer->choices = writer->choices >> 1 | (uint32_t)choice << 31;
    return choice;
}

static void members_write(struct writer *writer, const struct wire_struct *type, bool outline);

static void struct_write(struct writer *writer, const struct wire_struct *type, bool outline)
{
    const struct wire_struct *const *link = type->chain;

    if (link) {
        while (*link && !choose(writer))
            link++;
        put(writer, 4, type->type);
        put(writer, 8, *link != NULL);
    }
    if (link && *link) {
        put(writer, 4, (*link)->type);
        put(writer, 8, 0);
        members_write(writer, *link, outline);
    }
    members_write(writer, type, outline);
}

static void element_write(struct writer *writer, const struct wire_field *field, bool outline)
{
    if (outline && field->kind <= WIRE_FLAGS)
        return;
    switch (field->kind) {
    case WIRE_PLAIN: put(writer, field->size, writer->count); break;
    case WIRE_ENUM: put(writer, 4, field->value_count ? field->values[0] : 0); break;
    case WIRE_FLAGS: put(writer, 4, field->mask); break;
    case WIRE_HANDLE: put(writer, 8, 1); break;
    case WIRE_STRUCT: struct_write(writer, field->members, outline); break;
    case WIRE_STRING: wire_bytes_add(&writer->out, "\4\0\0\0\0\0\0\0abc", 12); break;
    case WIRE_COLOR: wire_bytes_add(&writer->out, (uint32_t[7]){0, 4}, 28); break;
    default: break;
    }
}

static void members_write(struct writer *writer, const struct wire_struct *type, bool in_outline)
{
    for (unsigned i = 0; i < type->field_count; i++) {
        const struct wire_field *field = &type->fields[i];
        bool outline = in_outline || field->output;
        uint64_t count = field->shape == WIRE_FIXED ? field->count : 1;
        if (field->shape == WIRE_ARRAY)
            count = field->length_in_bytes ? writer->count / field->size : writer->count;
        if (field->kind == WIRE_ABSENT)
            count = 0;
        if (field->shape >= WIRE_POINTER ||
            (field->shape == WIRE_FIXED && !(outline && field->kind <= WIRE_FLAGS)))
            put(writer, 8, count);
        while (count--)
            element_write(writer, field, outline);
        put(writer, -writer->out.size % 4, 0);
    }
}

static void *resolve(struct wire_decoder *decoder, uint64_t id, VkObjectType type)
{
    static uint64_t objects[OBJECTS];

    (void)type;
    if (id < OBJECTS)
        return (objects[id] = id, &objects[id]);
    error_set(&decoder->error, ERR_GPU_STREAM, "no such object");
    return NULL;
}

/* The encoder follows every pointer and length that a handler would. A saved state holds its
 * requests, so they have to decode again. Returns whether the first command was good. */
static bool stream_decode(const uint8_t *bytes, size_t size, bool and_again)
{
    struct wire_decoder decoder = {bytes, bytes + size, WIRE_VULKAN | WIRE_VIRTQUEUE,
                                   .resolve = resolve};
    bool good = false;

    for (const void *args; (args = wire_decode(&decoder)); good = true) {
        struct wire_bytes reply = {0}, request = {0};
        wire_encode_reply(&reply, decoder.command->number, args);
        wire_encode_request(&request, decoder.command->number, args);
        require(!and_again || stream_decode(request.bytes, request.size, false),
                "a request does not survive being saved");
        wire_bytes_free(&reply);
        wire_bytes_free(&request);
    }
    wire_decoder_free(&decoder);
    return good;
}

static void command_try(struct input input)
{
    uint32_t number = input_number(&input, 2) % VENUS_COMMAND_LIMIT;
    struct writer writer = {.count = input_number(&input, 1) % 5};

    if (!venus_commands[number])
        return;
    writer.choices = input_number(&input, 4);
    put(&writer, 8, number);
    members_write(&writer, &venus_commands[number]->args, false);
    size_t size = writer.out.size;
    require(input.size || stream_decode(writer.out.bytes, size, true), "a good command is refused");
    while (input.size) {
        size_t at = input_number(&input, 2) * 4 % writer.out.size;
        struct input change = input_take(&input, input_number(&input, 1) % 9);
        memcpy(writer.out.bytes + at, change.bytes, min_u64(change.size, writer.out.size - at));
        size = change.size ? size : at;
    }
    uint8_t *exact = memcpy(malloc(size + !size), writer.out.bytes, size);
    stream_decode(exact, size, true);
    free(exact);
    wire_bytes_free(&writer.out);
}

/* What is written must pass the checks again, as the second pass reads the first one's work. */
static void shader_rewrite(const struct gpu_adapter *adapter, const struct gpu_spirv_source *source)
{
    struct wire_bytes translated = {0}, guarded = {0};
    struct error error;

    if (gpu_spirv_translate_addresses(source, 1 << 20, &translated, &error))
        require(gpu_spirv_check(adapter, (uint32_t *)translated.bytes, translated.size, &error),
                "a translated shader is malformed");
    if (gpu_spirv_guard_stores(source, &(struct gpu_spirv_guards){true, true}, &guarded, &error))
        require(!guarded.size ||
                    gpu_spirv_check(adapter, (uint32_t *)guarded.bytes, guarded.size, &error),
                "a guarded shader is malformed");
    wire_bytes_free(&translated);
    wire_bytes_free(&guarded);
}

static void shader_try(struct input input)
{
    static VkPhysicalDeviceVulkan12Features features = {
        GPU_TYPE(PHYSICAL_DEVICE_VULKAN_1_2_FEATURES), .bufferDeviceAddress = true};
    static const struct gpu_adapter adapter = {
        .features = {GPU_TYPE(PHYSICAL_DEVICE_FEATURES_2), &features, {.shaderInt64 = true}}};
    static const VkSpecializationMapEntry entry = {0, 0, 4};
    static const VkSpecializationInfo constants = {1, &entry, 4, "\7\0\0"};
    uint32_t *words = memcpy(malloc(input.size + !input.size), input.bytes, input.size);
    struct gpu_spirv_source source = {words, input.size, "main", &constants};
    struct gpu_spirv_interface interface = {0};
    struct error error;

    if (gpu_spirv_check(&adapter, words, input.size, &error) &&
        gpu_spirv_inspect(&source, &interface, &error))
        shader_rewrite(&adapter, &source);
    wire_bytes_free(&interface.bindings);
    free(words);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    struct input input = {bytes, size};

    (input_number(&input, 1) & 1 ? shader_try : command_try)(input);
    return 0;
}
