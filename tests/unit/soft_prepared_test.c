/* Code that one engine has listed, and that is translated for the next before it exists. */
#include <stdlib.h>
#include <string.h>

#include "tests/unit/oracle/dice.h"
#include "tests/unit/oracle/guest_code.h"
#include "vmm/soft/prepared.h"

enum { MAIN = PLAIN_FREE, CALLEE = MAIN + X86_PAGE_SIZE, ROUNDS = 10 };

struct list {
    struct soft_list_header *header;
    size_t size;
};

static bool is_that_page(void *page, uint64_t address)
{
    return address == (uintptr_t)page;
}

/* As a restore does it: the engine is not told. */
static void place(struct rig *rig, uint64_t address, struct guest_code code)
{
    memcpy(rig->ram + address, code.start, code.end - code.start);
}

static struct rig *rig_with_program(void)
{
    struct error error;
    void *rig;
    plain_rig_set_up(&rig);
    place(rig, MAIN,
          GUEST_CODE("1: call 88b + 0x1000; test cl, 1; jz 2f; add rbx, 100; 2: dec ecx; jnz 1b;"
                     "int3"));
    place(rig, CALLEE, GUEST_CODE("add rbx, 1; ret"));
    assert_true(soft_engine.track_writes(((struct rig *)rig)->engine, 0, true, &error));
    return rig;
}

static uint64_t sum_of(struct rig *rig)
{
    struct snapshot cpu = plain_rig_cpu(0, MAIN);
    cpu.gpr[X86_RCX] = ROUNDS;
    plain_rig_finish(rig, &cpu);
    return cpu.gpr[X86_RBX];
}

static struct list list_of(struct rig *rig, uintptr_t changed_page)
{
    struct list list;
    list.header =
        soft_engine.list_code(rig->engine, is_that_page, (void *)changed_page, &list.size);
    assert_non_null(list.header);
    return list;
}

static struct list list_after_a_run(void)
{
    struct rig *rig = rig_with_program();
    assert_int_equal(sum_of(rig), 510);
    struct list list = list_of(rig, 1);
    rig_destroy(rig);
    return list;
}

static void prepare(struct list list)
{
    const _Atomic bool never = false;
    soft_prepare_code(list.header, list.size, &never);
}

static bool has_page(struct list list, uint64_t frame)
{
    const struct soft_listed_page *pages = (const void *)(list.header + 1);
    for (unsigned i = 0; i < list.header->page_count; i++)
        if (pages[i].frame == frame)
            return true;
    return false;
}

static void prepared_code_is_run_and_still_watched(void **state)
{
    (void)state;
    struct list list = list_after_a_run();
    unsigned blocks = list.header->block_count;
    prepare(list);
    struct rig *rig = rig_with_program();
    assert_int_equal(sum_of(rig), 510);
    assert_int_equal(rig_counter(rig, "blocks_prepared"), blocks);
    assert_in_range(rig_counter(rig, "blocks_translated"), 0, blocks / 2);
    assert_int_equal(rig_counter(rig, "code_pages_invalidated"), 0);
    plain_rig_load(rig, CALLEE, GUEST_CODE("add rbx, 2; ret"));
    assert_int_equal(sum_of(rig), 520);
    rig_destroy(rig);
}

static void a_page_that_differs_is_translated_anew(void **state)
{
    (void)state;
    prepare(list_after_a_run());
    struct rig *rig = rig_with_program();
    place(rig, CALLEE, GUEST_CODE("add rbx, 3; ret"));
    assert_int_equal(sum_of(rig), 530);
    assert_int_equal(rig_counter(rig, "code_pages_invalidated"), 1);
    rig_destroy(rig);
}

static void a_list_for_another_model_is_not_used(void **state)
{
    (void)state;
    struct list list = list_after_a_run();
    list.header->features[0] ^= 1;
    prepare(list);
    struct rig *rig = rig_with_program();
    assert_int_equal(sum_of(rig), 510);
    assert_int_equal(rig_counter(rig, "blocks_prepared"), 0);
    rig_destroy(rig);
}

static void a_list_holds_nothing_that_the_guest_or_a_device_wrote(void **state)
{
    (void)state;
    struct rig *rig = rig_with_program();
    place(rig, CALLEE, GUEST_CODE("mov [rip + 88b + 0x800], rcx; ret"));
    assert_int_equal(sum_of(rig), 500);
    struct list list = list_of(rig, 1);
    assert_true(has_page(list, MAIN));
    assert_false(has_page(list, CALLEE));
    free(list.header);
    list = list_of(rig, MAIN);
    assert_false(has_page(list, MAIN));
    free(list.header);
    rig_destroy(rig);
}

static void damage(struct dice *dice, struct list *list)
{
    struct soft_list_header *header = list->header;
    struct soft_listed_page *pages = (void *)(header + 1);
    struct soft_listed_page *page = &pages[dice_below(dice, header->page_count)];
    uint32_t *blocks = (void *)(pages + header->page_count);
    switch (dice_below(dice, 7)) {
    case 0: page->mode ^= 1ull << dice_below(dice, 17); break;
    case 1: page->frame = PICK(dice, MAIN, CALLEE, RIG_ROM, RIG_DEVICE, dice_value(dice)); break;
    case 2: dice_fill(dice, page->bytes, dice_below(dice, sizeof page->bytes)); break;
    case 3: header->writes[header->write_count++] = dice_value(dice); break;
    case 4: list->size -= dice_one_in(dice, 4) ? dice_below(dice, list->size) : 0; break;
    default: blocks[dice_below(dice, header->block_count)] ^= 1 << dice_below(dice, 14);
    }
}

static void a_damaged_list_changes_no_result(void **state)
{
    (void)state;
    struct dice dice = dice_start(0);
    struct list whole = list_after_a_run();
    unsigned used = 0, rounds = dice_rounds(60);
    for (unsigned round = 0; round < rounds; round++) {
        struct list list = {malloc(whole.size), whole.size};
        memcpy(list.header, whole.header, whole.size);
        for (unsigned count = 1 + dice_below(&dice, 4); count--;)
            damage(&dice, &list);
        prepare(list);
        struct rig *rig = rig_with_program();
        assert_int_equal(sum_of(rig), 510);
        used += rig_counter(rig, "blocks_prepared") > 0;
        rig_destroy(rig);
    }
    assert_true(used > rounds / 4);
    free(whole.header);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(prepared_code_is_run_and_still_watched),
        cmocka_unit_test(a_page_that_differs_is_translated_anew),
        cmocka_unit_test(a_list_for_another_model_is_not_used),
        cmocka_unit_test(a_list_holds_nothing_that_the_guest_or_a_device_wrote),
        cmocka_unit_test(a_damaged_list_changes_no_result),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
