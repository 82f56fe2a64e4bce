#include "tests/unit/support/temporary.h"
#include "vmm/state_file.h"

#include <xxhash.h>

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

enum { MEMBERS = 3 };

struct sample {
    unsigned version; /* 2 knows one field more than 1 */
    bool flag;
    uint8_t small, text[5];
    uint16_t added;
    uint32_t wide;
    uint64_t members[MEMBERS];
};

static const struct sample full = {2, true, 7, "text", 0xbeef, 0x12345678, {1, UINT64_MAX, 3}};

static void sample_fields(void *object, struct state *state)
{
    struct sample *sample = object;
    state_bool(state, 1, &sample->flag);
    state_u8(state, 2, &sample->small);
    state_check(state, sample->small < 10, "the small number");
    state_bytes(state, 3, sample->text, sizeof sample->text);
    for (uint32_t i = 0; i < MEMBERS; i++) {
        if (state_enter(state, 4, i)) {
            state_name_group(state, "member");
            state_u64(state, 1, &sample->members[i]);
            if (sample->version == 2 && i == 1)
                state_u16(state, 2, &sample->added);
            state_leave(state);
        }
    }
    state_u32(state, 5, &sample->wide);
}

static bool transfer(struct sample from, struct sample *to, struct error *error)
{
    size_t size;
    uint8_t *bytes = state_save(sample_fields, &from, &size, error);
    assert_non_null(bytes);
    bool loaded = state_load(sample_fields, to, bytes, size, error);
    free(bytes);
    return loaded;
}

static void every_field_comes_back(void **state)
{
    (void)state;
    struct sample loaded = {.version = 2};
    assert_true(transfer(full, &loaded, &(struct error){0}));
    assert_true(loaded.flag && loaded.small == 7 && loaded.added == 0xbeef);
    assert_int_equal(loaded.wide, full.wide);
    assert_memory_equal(loaded.text, full.text, sizeof full.text);
    assert_memory_equal(loaded.members, full.members, sizeof full.members);
}

static void an_older_state_leaves_new_fields_alone(void **state)
{
    (void)state;
    struct sample old = full, loaded = {.version = 2, .added = 42};
    old.version = 1;
    assert_true(transfer(old, &loaded, &(struct error){0}));
    assert_int_equal(loaded.added, 42);
    assert_int_equal(loaded.wide, full.wide);
}

static void a_newer_state_is_refused_by_group(void **state)
{
    (void)state;
    struct error error;
    assert_false(transfer(full, &(struct sample){.version = 1}, &error));
    assert_int_equal(error.code, ERR_STATE_TOO_NEW);
    assert_non_null(strstr(error.message, "member: saved field 2"));
}

static void a_failed_check_is_named(void **state)
{
    (void)state;
    struct error error;
    struct sample bad = full;
    bad.small = 10;
    assert_false(transfer(bad, &(struct sample){.version = 2}, &error));
    assert_int_equal(error.code, ERR_STATE_INVALID);
    assert_non_null(strstr(error.message, "the small number"));
}

static void the_encoding_is_stable(void **state)
{
    (void)state;
    static const uint32_t words[] = {5, 0, 4, 99, 4, 2, 20, 1, 0, 8, 6, 0};
    struct sample loaded = {0};
    struct error error;
    assert_true(state_load(sample_fields, &loaded, (const uint8_t *)words, sizeof words, &error));
    assert_int_equal(loaded.wide, 99);
    assert_int_equal(loaded.members[2], 6);

    static const uint32_t twice[] = {5, 0, 4, 99, 5, 0, 4, 98}, too_wide[] = {2, 0, 4, 1};
    assert_false(state_load(sample_fields, &loaded, (const uint8_t *)twice, sizeof twice, &error));
    assert_non_null(strstr(error.message, "twice"));
    assert_false(
        state_load(sample_fields, &loaded, (const uint8_t *)too_wide, sizeof too_wide, &error));
    assert_non_null(strstr(error.message, "4 bytes instead of 1"));
}

/* Behind the checksums, as a crafted file would be. */
static void mangled_fields_load_validly_or_not_at_all(void **state)
{
    (void)state;
    struct sample source = full;
    struct error error;
    size_t size;
    uint8_t *bytes = state_save(sample_fields, &source, &size, &error);
    unsigned seed = 1, refused = 0, rounds = 20000;
    for (unsigned round = 0; round < rounds; round++) {
        size_t kept = round % 4 ? size : 1 + rand_r(&seed) % size;
        uint8_t *copy = memcpy(malloc(kept), bytes, kept);
        copy[rand_r(&seed) % kept] = rand_r(&seed) >> rand_r(&seed) % 31;
        struct sample loaded = {.version = 2};
        if (state_load(sample_fields, &loaded, copy, kept, &error))
            assert_true(loaded.small < 10);
        else
            refused++;
        free(copy);
    }
    assert_in_range(refused, rounds / 2, rounds - 1);
    free(bytes);
}

static uv_file file_make(uint64_t *size)
{
    struct sample source = full;
    struct error error;
    uv_file file = temporary_file(NULL, 0);
    size_t length;
    uint8_t *records = state_save(sample_fields, &source, &length, &error);
    assert_true(state_file_save(file, records, length, NULL, &error));
    free(records);
    assert_true(descriptor_size(file, size, "", &error));
    assert_true(state_file_load(file, sample_fields, &(struct sample){.version = 2}, &error));
    return file;
}

static void expect_refusal(uv_file file, enum error_code code)
{
    struct sample loaded = {.version = 2};
    struct error error;
    assert_false(state_file_load(file, sample_fields, &loaded, &error));
    assert_int_equal(error.code, code);
    assert_false(loaded.flag);
}

static void every_truncation_is_called_one(void **state)
{
    (void)state;
    uint64_t size;
    uv_file file = file_make(&size);
    temporary_resize(file, size + 1);
    expect_refusal(file, ERR_STATE_DAMAGED);
    while (size-- > 0) {
        temporary_resize(file, size);
        expect_refusal(file, ERR_STATE_TRUNCATED);
    }
    descriptor_close(file);
}

static void every_flipped_bit_is_called_damage(void **state)
{
    (void)state;
    uint64_t size;
    uv_file file = file_make(&size);
    for (uint64_t bit = 0; bit < 8 * size; bit++) {
        temporary_flip_bit(file, bit / 8, bit % 8);
        expect_refusal(file, ERR_STATE_DAMAGED);
        temporary_flip_bit(file, bit / 8, bit % 8);
    }
    descriptor_close(file);
}

static void a_later_format_is_not_called_damage(void **state)
{
    (void)state;
    uint64_t size, header[5];
    struct error error;
    uv_file file = file_make(&size);
    assert_true(descriptor_read(file, header, sizeof header, 0, "", &error));
    header[1]++;
    header[4] = XXH3_64bits(header, 32);
    assert_true(descriptor_write(file, header, sizeof header, 0, "", &error));
    expect_refusal(file, ERR_STATE_TOO_NEW);
    descriptor_close(file);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_field_comes_back),
        cmocka_unit_test(an_older_state_leaves_new_fields_alone),
        cmocka_unit_test(a_newer_state_is_refused_by_group),
        cmocka_unit_test(a_failed_check_is_named),
        cmocka_unit_test(the_encoding_is_stable),
        cmocka_unit_test(mangled_fields_load_validly_or_not_at_all),
        cmocka_unit_test(every_truncation_is_called_one),
        cmocka_unit_test(every_flipped_bit_is_called_damage),
        cmocka_unit_test(a_later_format_is_not_called_damage),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
