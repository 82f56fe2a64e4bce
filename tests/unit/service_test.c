#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdio.h>
#include <string.h>

#include "api/http/byte_pipe.h"
#include "common/text.h"
#include "common/units.h"
#include "daemon/service/fields.h"

static uint32_t random_next(uint64_t *seed)
{
    *seed = *seed * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(*seed >> 33);
}

static void sizes_and_times_are_read_as_people_write_them(void **unused)
{
    (void)unused;
    static const struct {
        bool (*parse)(const char *text, int64_t *amount);
        const char *text;
        int64_t amount; /* -1 if it is to be refused */
    } cases[] = {
        {size_parse, "4096", 4096},      {size_parse, "2G", INT64_C(2) << 30},
        {size_parse, "512m", 512 << 20}, {size_parse, "1.5 GiB", 3 << 29},
        {size_parse, "1kB", 1024},       {size_parse, "", -1},
        {size_parse, "-1G", -1},         {size_parse, "1e3", -1},
        {size_parse, "1,5G", -1},        {size_parse, "9999999999T", -1},
        {duration_parse, "90", 90},      {duration_parse, "1h30m", 5400},
        {duration_parse, "0.5D", 43200}, {duration_parse, "500ms", -1},
        {duration_parse, "nan", -1},     {duration_parse, "", -1},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        int64_t amount;
        assert_int_equal(cases[i].parse(cases[i].text, &amount) ? amount : -1, cases[i].amount);
    }
}

/* jansson's own check of UTF-8 is the oracle. */
static void any_bytes_become_valid_text_and_valid_text_is_kept(void **unused)
{
    (void)unused;
    static const uint8_t edges[] = {0,    'a',  0x80, 0x8f, 0x90, 0x9f, 0xa0, 0xbf, 0xc0,
                                    0xc2, 0xdf, 0xe0, 0xed, 0xef, 0xf0, 0xf4, 0xf5, 0xff};
    uint64_t seed = 1;
    for (unsigned round = 0; round < 100000; round++) {
        char bytes[5];
        size_t size = random_next(&seed) % (sizeof bytes + 1);
        for (size_t i = 0; i < sizeof bytes; i++)
            bytes[i] = (char)edges[random_next(&seed) % sizeof edges];
        json_t *text = text_from_bytes(bytes, size), *strict = json_stringn(bytes, size);
        json_t *checked = json_stringn(json_string_value(text), json_string_length(text));
        assert_non_null(checked);
        assert_true(!strict || json_equal(strict, text));
        json_decref(text);
        json_decref(strict);
        json_decref(checked);
    }
}

static const struct field inner_fields[] = {
    {"size", FIELD_SIZE, .max = 1 << 30, .required = true},
    {0},
};

static const struct field outer_fields[] = {
    {"count", FIELD_INTEGER, .min = 1, .max = 3, .fallback = "2"},
    {"colour", FIELD_CHOICE, .choices = "red, green"},
    {"parts", FIELD_OBJECT, .members = inner_fields, .list = 2},
    {"notes", FIELD_TEXT, .max = 5, .map = 2},
    {0},
};

static json_t *random_value(uint64_t *seed, unsigned depth)
{
    static const char *const keys[] = {"count", "colour", "parts", "notes", "size"};
    static const char *const atoms[] = {"null", "1", "4", "true", "\"red\"", "\"re\"", "\"1K\""};
    unsigned kind = depth == 3 ? 0 : depth ? random_next(seed) % 3 : 2;
    if (kind == 2)
        return json_loads(atoms[random_next(seed) % 7], JSON_DECODE_ANY, NULL);
    json_t *container = kind ? json_array() : json_object();
    for (unsigned count = random_next(seed) % 3; count; count--) {
        json_t *value = random_value(seed, depth - 1);
        if (kind)
            json_array_append_new(container, value);
        else
            json_object_set_new(container, keys[random_next(seed) % 5], value);
    }
    return container;
}

static void a_patch_spares_its_base_and_gives_an_object_that_passes_unchanged(void **unused)
{
    (void)unused;
    uint64_t seed = 2;
    unsigned changed = 0;
    json_t *object = json_pack("{si s[] s{}}", "count", 2, "parts", "notes");
    for (unsigned round = 0; round < 20000; round++) {
        struct error error = {0};
        json_t *patch = random_value(&seed, 3), *before = json_deep_copy(object);
        json_t *after = fields_apply(outer_fields, object, patch, &error);
        assert_true(json_equal(before, object));
        assert_true(after || *error.message);
        if (after) {
            json_t *again = fields_apply(outer_fields, NULL, after, &error);
            assert_true(json_equal(again, after));
            changed += !json_equal(before, after);
            json_decref(again);
            json_decref(object);
            object = after;
        }
        json_decref(before);
        json_decref(patch);
    }
    json_decref(object);
    assert_true(changed > 100);
}

enum { STREAM_SIZE = 8 * BYTE_PIPE_SIZE, PIECE_LIMIT = BYTE_PIPE_SIZE + 1000 };

static void pattern_write(void *queue)
{
    static uint8_t piece[PIECE_LIMIT];
    uint64_t seed = 3;
    for (size_t sent = 0, size; sent < STREAM_SIZE; sent += size) {
        size = random_next(&seed) % PIECE_LIMIT;
        for (size_t i = 0; i < size; i++)
            piece[i] = (uint8_t)((sent + i) % 251);
        byte_pipe_write(queue, piece, size < STREAM_SIZE - sent ? size : STREAM_SIZE - sent);
    }
    byte_pipe_close(queue);
}

static void a_byte_pipe_passes_every_byte_in_order(void **unused)
{
    (void)unused;
    struct byte_pipe *queue = byte_pipe_create();
    uv_thread_t writer;
    assert_int_equal(uv_thread_create(&writer, pattern_write, queue), 0);
    uint8_t piece[50000];
    uint64_t seed = 4;
    size_t received = 0, wrong = 0;
    for (int64_t count;
         (count = byte_pipe_read(queue, piece, 1 + random_next(&seed) % sizeof piece, 100));) {
        for (int64_t i = 0; i < count; i++)
            wrong += piece[i] != received++ % 251;
    }
    uv_thread_join(&writer);
    assert_int_equal(received, STREAM_SIZE);
    assert_int_equal(wrong, 0);
    assert_false(byte_pipe_write(queue, "x", 1));
    byte_pipe_destroy(queue);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_and_times_are_read_as_people_write_them),
        cmocka_unit_test(any_bytes_become_valid_text_and_valid_text_is_kept),
        cmocka_unit_test(a_patch_spares_its_base_and_gives_an_object_that_passes_unchanged),
        cmocka_unit_test(a_byte_pipe_passes_every_byte_in_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
