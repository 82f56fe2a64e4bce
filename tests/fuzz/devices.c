/* Every device's registers, queues and saved state. An input names a device and then has steps.
 * Whatever a guest reaches must restore; a damaged state must be refused or harmless. */
#include "host/channel.h"
#include "tests/fuzz/support/rig.h"
#include "tests/unit/support/drive.h"

enum step { WRITE, READ, POKE, POST, CONFIGURE, WAIT, SETTLE, RESTORE, STEPS };
enum { MAX_STEPS = 200, MAX_RESTORES = 2, DISK_SIZE = 128 << 10 };

static const struct rig_kind *const kinds[] = {&rig_pc,    &rig_nvme, &rig_sata, &rig_e1000,
                                               &rig_scsi,  &rig_net,  &rig_rng,  &rig_balloon,
                                               &rig_vsock, &rig_fs,   &rig_gpu,  &rig_vga};

void rig_add(struct rig *rig, struct device *part)
{
    require(part, "a device could not be made");
    rig->driver.card.device = rig->parts[rig->part_count++] = part;
}

uint64_t rig_place(struct rig *rig, struct input message)
{
    uint64_t address = RIG_BUFFERS_AT + rig->posted++ % RIG_BUFFERS * 2 * RIG_BUFFER_SIZE;
    board_ram_write(rig->driver.card.board, address, message.bytes, message.size);
    return address;
}

struct device *rig_controller(struct rig *rig, __typeof__(nvme_create) *create, bool cdrom)
{
    struct disk_set *set = &rig->driver.set;
    struct error error;

    for (; set->count < RIG_DISKS; set->count++) {
        struct drive *drive = rig->drives[set->count] = drive_create(NULL, DISK_SIZE, 512);
        set->disks[set->count] =
            drive_open_disk(drive, (struct block_config){.cdrom = cdrom && set->count});
    }
    struct disk_controller_config config = {
        rig->driver.card.board, rig->driver.card.bus, PCI_CARD_SLOT, set->disks, set->count,
        .cpu_count = 2};
    return create(&config, &error);
}

static void parts_create(struct rig *rig, struct board *board)
{
    uint64_t registers = rig->driver.card.registers;

    rig->driver.card = pci_card_create(board);
    rig->driver.card.registers = registers;
    rig->part_count = 0;
    rig->kind->create(rig);
}

static void parts_pause(struct rig *rig)
{
    for (unsigned i = rig->part_count; i-- > 0;)
        if (rig->parts[i]->ops->pause)
            rig->parts[i]->ops->pause(rig->parts[i]);
}

static void parts_resume(struct rig *rig)
{
    for (unsigned i = 0; i < rig->part_count; i++)
        if (rig->parts[i]->ops->resume)
            rig->parts[i]->ops->resume(rig->parts[i]);
}

static void parts_destroy(struct rig *rig)
{
    for (unsigned i = rig->part_count; i-- > 1;)
        rig->parts[i]->ops->destroy(rig->parts[i]);
    rig->driver.card.device = rig->parts[0];
    pci_card_destroy(&rig->driver.card);
}

static void parts_fields(void *object, struct state *state)
{
    struct rig *rig = object;

    for (unsigned i = 0; i < rig->part_count; i++) {
        if (!state_check(state, state_enter(state, 1, i), "a device"))
            return;
        rig->parts[i]->ops->state(rig->parts[i], state);
        state_leave(state);
    }
}

/* Returns whether the devices can go on. */
static bool restore(struct rig *rig, struct input damage)
{
    struct error error;
    size_t size;

    parts_pause(rig);
    uint8_t *state = state_save(parts_fields, rig, &size, &error);
    require(state, error.message);
    state = state_damage(state, &size, damage);
    struct board *board = fake_board_clone(rig->driver.card.board);
    parts_destroy(rig);
    parts_create(rig, board);
    bool loaded = state_load(parts_fields, rig, state, size, &error);
    free(state);
    rig->is_damaged |= damage.size;
    require(loaded || rig->is_damaged, error.message);
    if (loaded)
        parts_resume(rig);
    return loaded;
}

static void register_access(struct rig *rig, struct input *input, bool write)
{
    struct pci_card *card = &rig->driver.card;
    unsigned choice = input_number(input, 1), size = 1 << choice % 4, count = 1;
    struct rig_window window = {BOARD_MMIO, card->registers, 0x10000};

    if (rig->kind->windows) {
        while (rig->kind->windows[count].size)
            count++;
        window = rig->kind->windows[choice / 4 % count];
    } else if (choice / 4 % 8) {
        uint32_t bar =
            pci_bus_read(card->bus, PCI_CARD_SLOT, PCI_BAR0 + (choice / 4 % 8 - 1) * 4, 4);
        window = (struct rig_window){bar & 1 ? BOARD_PORTS : BOARD_MMIO, bar & ~15u, 0x10000};
    }
    size = window.space == BOARD_PORTS ? min_u64(size, 4) : size;
    uint64_t address = window.address + input_number(input, 2) % window.size;
    if (write)
        fake_board_write(card->board, window.space, address, size, input_number(input, size));
    else
        fake_board_read(card->board, window.space, address, size);
}

static void step_take(struct rig *rig, enum step step, struct input *input)
{
    struct pci_card *card = &rig->driver.card;

    if (step == WRITE || step == READ) {
        register_access(rig, input, step == WRITE);
    } else if (step == POKE) {
        uint64_t address = input_number(input, 3) % RIG_RAM;
        struct input bytes = input_piece(input, 1);
        board_ram_write(card->board, address, bytes.bytes, bytes.size);
    } else if (step == POST) {
        unsigned queue = input_number(input, 1) % RIG_QUEUES, room = input_number(input, 2);
        rig->kind->post(rig, queue, input_take(input, input_number(input, 2) % 2048), room);
    } else if (step == CONFIGURE) {
        unsigned offset = input_number(input, 1), size = 1 << input_number(input, 1) % 3;
        pci_bus_write(card->bus, PCI_CARD_SLOT, offset, size, input_number(input, size));
        pci_bus_read(card->bus, PCI_CARD_SLOT, offset, size);
    } else if (step == WAIT) {
        fake_board_advance(card->board, UINT64_C(1) << input_number(input, 1) % 26);
        uv_run(board_loop(card->board), UV_RUN_NOWAIT);
        if (rig->kind->observe)
            rig->kind->observe(rig);
    } else {
        parts_pause(rig);
        parts_resume(rig);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    host_channel_ignore_hang_ups(); /* as a worker does */
    struct input input = {bytes, size};
    struct rig rig = {.kind = kinds[input_number(&input, 1) % (sizeof kinds / sizeof(void *))]};
    bool alive = true;

    parts_create(&rig, fake_board_create(rig.kind->ram_size ?: RIG_RAM));
    if (rig.kind->windows)
        parts_resume(&rig);
    else
        pci_card_start(&rig.driver.card, rig.kind->register_bar, rig.kind != &rig_e1000);
    rig.kind->start(&rig, &input);
    for (unsigned steps = 0, restores = 0; alive && input.size && steps < MAX_STEPS; steps++) {
        enum step step = input_number(&input, 1) % STEPS;
        if (step == RESTORE && restores++ < MAX_RESTORES)
            alive = restore(&rig, input_piece(&input, 1));
        else
            step_take(&rig, step, &input);
    }
    if (alive)
        parts_pause(&rig);
    parts_destroy(&rig);
    for (unsigned i = 0; i < rig.driver.set.count; i++) {
        block_close(rig.driver.set.disks[i]);
        drive_destroy(rig.drives[i]);
    }
    return 0;
}
