#include "tests/unit/oracle/twins.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* Linux maps nothing below the first. The rest is reserved, at both aliases. */
enum {
    RESERVED_START = 0x10000,
    RESERVED_END = 0x20000000,
    VIEW_SIZE = TWIN_PAGES * X86_PAGE_SIZE
};
static const uint64_t aliases[] = {0, RIG_ALIAS};

bool twins_is_safe(uint64_t linear)
{
    enum { MARGIN = 1 << 20 };
    return linear < RESERVED_END - MARGIN ||
           linear - (RIG_ALIAS + MARGIN) < RESERVED_END - 2 * MARGIN ||
           (!x86_is_canonical(linear - MARGIN) && !x86_is_canonical(linear + MARGIN));
}

static void add_page(struct twins *twins, int file, unsigned number)
{
    struct twin_page *page = &twins->pages[number];
    unsigned data = number - CODE_PAGES,
             source = data == PAGE_REPEATING_FIRST ? CODE_PAGES : number;
    page->linear = number < CODE_PAGES ? CODE_START + number * X86_PAGE_SIZE
                   : data < DATA_PAGES ? DATA_START + data * X86_PAGE_SIZE
                                       : STACK_START + (data - DATA_PAGES) * X86_PAGE_SIZE;
    if (data == PAGE_ABSENT)
        return;
    uint64_t frame = RIG_OWN_SIZE + (TWIN_PAGES - source) * 2 * X86_PAGE_SIZE;
    if (data == PAGE_ADJOINING)
        frame += 3 * X86_PAGE_SIZE;
    page->native = twins->view + source * X86_PAGE_SIZE;
    page->guest = twins->rig->ram + frame;
    if (data == PAGE_OF_DEVICE)
        frame = RIG_DEVICE, page->guest = twins->rig->device;
    if (data == PAGE_OF_ROM)
        frame = RIG_ROM, page->guest = twins->rig->rom;
    page->entry = frame | PAGE_PRESENT | PAGE_USER | (data == PAGE_READ_ONLY ? 0 : PAGE_WRITABLE) |
                  (number < CODE_PAGES ? 0 : PAGE_NO_EXECUTE);
    *rig_entry(twins->rig, page->linear, false) = page->entry;

    int rights = PROT_READ | (data == PAGE_READ_ONLY ? 0 : PROT_WRITE) |
                 (number < CODE_PAGES ? PROT_EXEC : 0);
    for (size_t i = 0; i < COUNT(aliases); i++)
        assert_ptr_not_equal(mmap((void *)(aliases[i] + page->linear), X86_PAGE_SIZE, rights,
                                  MAP_SHARED | MAP_FIXED | MAP_POPULATE, file,
                                  source * X86_PAGE_SIZE),
                             MAP_FAILED);
}

struct twins *twins_create(unsigned code_size, struct dice *dice)
{
    struct native native;
    struct rig *rig = rig_create(RIG_OWN_SIZE + (2 * TWIN_PAGES + 1) * X86_PAGE_SIZE);
    const char *obstacle = native_open(&native, &rig->model, code_size);
    if (obstacle) {
        rig_destroy(rig);
        print_message("skipped: %s\n", obstacle);
        skip();
    }
    struct twins *twins = malloc(sizeof *twins);
    *twins = (struct twins){.rig = rig, .native = native};
    for (size_t i = 0; i < COUNT(aliases); i++) {
        void *start = (void *)(aliases[i] + RESERVED_START);
        assert_ptr_equal(mmap(start, RESERVED_END - RESERVED_START, PROT_NONE,
                              MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0),
                         start);
    }
    int file = memfd_create("twins", 0);
    assert_int_equal(ftruncate(file, VIEW_SIZE), 0);
    twins->view = mmap(NULL, VIEW_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    for (unsigned number = 0; number < TWIN_PAGES; number++) {
        uint8_t bytes[X86_PAGE_SIZE];
        add_page(twins, file, number);
        dice_fill(dice, bytes, sizeof bytes);
        if (number < CODE_PAGES)
            memset(bytes, 0xcc, sizeof bytes);
        twins_write(twins, twins->pages[number].linear, bytes, sizeof bytes);
    }
    close(file);
    return twins;
}

void twins_destroy(struct twins *twins)
{
    for (size_t i = 0; i < COUNT(aliases); i++)
        munmap((void *)(aliases[i] + RESERVED_START), RESERVED_END - RESERVED_START);
    munmap(twins->view, VIEW_SIZE);
    rig_destroy(twins->rig);
    free(twins);
}

static struct twin_page *page_at(struct twins *twins, uint64_t linear)
{
    uint64_t low = linear >= RIG_ALIAS ? linear - RIG_ALIAS : linear;
    for (struct twin_page *page = twins->pages; page < twins->pages + TWIN_PAGES; page++)
        if (low - page->linear < X86_PAGE_SIZE && page->native)
            return page;
    return NULL;
}

bool twins_permit(struct twins *twins, uint64_t linear, bool write)
{
    const struct twin_page *page = page_at(twins, linear);
    return page && (!write || page->entry & PAGE_WRITABLE);
}

static void copy(struct twins *twins, uint64_t linear, uint8_t *bytes, size_t size, bool write)
{
    for (size_t piece; size; linear += piece, bytes += piece, size -= piece) {
        const struct twin_page *page = page_at(twins, linear);
        unsigned offset = linear & X86_PAGE_OFFSET;
        piece = size < X86_PAGE_SIZE - offset ? size : X86_PAGE_SIZE - offset;
        if (page && write) {
            memcpy(page->native + offset, bytes, piece);
            memcpy(page->guest + offset, bytes, piece);
            soft_engine.memory_written(twins->rig->engine,
                                       (uint32_t)(page->entry & ~X86_PAGE_OFFSET) + offset, piece);
        } else if (page) {
            memcpy(bytes, page->native + offset, piece);
        }
    }
}

void twins_write(struct twins *twins, uint64_t linear, const void *bytes, size_t size)
{
    copy(twins, linear, (uint8_t *)bytes, size, true);
}

void twins_read(struct twins *twins, uint64_t linear, void *bytes, size_t size)
{
    copy(twins, linear, bytes, size, false);
}

void twins_overlook(struct twins *twins, uint64_t linear, size_t size)
{
    uint8_t bytes[size];
    twins_read(twins, linear, bytes, size);
    twins_write(twins, linear, bytes, size);
}

void twins_overlook_all(struct twins *twins)
{
    for (struct twin_page *page = twins->pages; page < twins->pages + TWIN_PAGES; page++)
        twins_overlook(twins, page->linear, X86_PAGE_SIZE);
}

void twins_withhold(struct twins *twins, struct dice *dice, unsigned odds)
{
    for (struct twin_page *page = twins->pages; page < twins->pages + TWIN_PAGES; page++) {
        uint64_t taken = dice_one_in(dice, odds) ? PICK(dice, PAGE_PRESENT, PAGE_WRITABLE) : 0;
        *rig_entry(twins->rig, page->linear, false) = page->entry & ~taken;
    }
}

static bool give_back(struct twins *twins, uint64_t linear)
{
    const struct twin_page *page = page_at(twins, linear);
    uint64_t *entry = page ? rig_entry(twins->rig, page->linear, false) : NULL;
    if (!entry || !(page->entry & ~*entry))
        return false;
    *entry = page->entry;
    twins->withheld_faults++;
    return true;
}

void twins_run_guest(struct twins *twins, struct snapshot *cpu, struct dice *dice)
{
    struct x86_cpu_state state;
    for (;;) {
        rig_run(twins->rig, 0, cpu);
        if (cpu->vector == X86_VECTOR_PF && give_back(twins, cpu->fault_address)) {
            rig_return(twins->rig, 0, cpu);
            continue;
        }
        if (cpu->vector != STOPPED_BY_KICK && cpu->vector != X86_VECTOR_NM)
            return;
        rig_get(twins->rig, 0, &state);
        if (cpu->vector == X86_VECTOR_NM) {
            if (!(state.registers.cr0 & X86_CR0_TS))
                return;
            state.registers.cr0 &= ~X86_CR0_TS;
            rig_return(twins->rig, 0, cpu);
        } else { /* as a task switch would */
            twins_withhold(twins, dice, 4);
            state.registers.cr0 |= dice_one_in(dice, 2) ? X86_CR0_TS : 0;
            twins->rig->kick_countdown = dice_below(dice, 20);
        }
        rig_set(twins->rig, 0, &state);
    }
}
