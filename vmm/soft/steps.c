/* Reads a guest's instruction, and says what becomes of it. */
#include "vmm/soft/translation.h"
#include "vmm/soft/watch.h"
#include "vmm/x86/access.h"

/* Places must fit in a displacement, with room for a page and its bias. */
enum { FARTHEST_PAGE = INT32_MAX - (1 << 16) };

static enum soft_action action_in_mode(const struct step *step, unsigned mode)
{
    const struct soft_form *form = &step->form;
    enum soft_action action = form->action;
    bool natural_size = step->insn.form.operand_size == step->insn.code_size;
    bool possible = true;
    switch (action) {
    case SOFT_COPY: return form->units & ~(mode >> SOFT_MODE_UNITS_SHIFT) ? SOFT_STEP : SOFT_COPY;
    case SOFT_CALL:
    case SOFT_CALL_INDIRECT:
    case SOFT_JUMP_INDIRECT:
    case SOFT_RETURN:
    case SOFT_PUSH:
    case SOFT_POP:
    case SOFT_LEAVE:
    case SOFT_PUSH_FLAGS: possible = natural_size && mode & SOFT_MODE_FLAT; break;
    case SOFT_JUMP:
    case SOFT_BRANCH: possible = natural_size; break;
    case SOFT_CLI:
    case SOFT_STI:
    case SOFT_SWAPGS: possible = mode & SOFT_MODE_RING_0; break;
    case SOFT_CLAC:
    case SOFT_STAC: possible = mode & SOFT_MODE_SMAP; break;
    case SOFT_STRING:
        possible = mode & SOFT_MODE_FLAT && step->insn.address_size == step->insn.code_size &&
                   step->insn.segment < X86_FS && step->insn.segment != X86_CS;
        break;
    case SOFT_RDTSC: possible = mode & SOFT_MODE_TSC; break;
    default: break;
    }
    return possible ? action : SOFT_EMULATE;
}

struct code_page *page_at(struct translation *t, int64_t place, bool may_add)
{
    place &= ~(int64_t)X86_PAGE_OFFSET;
    for (struct code_page *page = t->pages; page < t->pages + t->page_count; page++)
        if (page->place == place)
            return page;
    if (!may_add || t->page_count == MAX_PAGES || place > FARTHEST_PAGE || place < -FARTHEST_PAGE)
        return NULL;
    unsigned id = soft_reach_page(t->cpu, t->mode, soft_page_base(t->cpu, t->pages[0].id) + place);
    if (!id || t->cache->retired[id])
        return NULL;
    struct soft_page *watched = t->cache->pages_by_id[id];
    struct code_page *page = &t->pages[t->page_count];
    *page = (struct code_page){watched, soft_ram(t->cpu, watched->frame, false), place, id, false};
    t->page_count += page->bytes != NULL;
    return page->bytes ? page : NULL;
}

/* Works on a private copy of the bytes, as another vCPU may be changing them. */
bool decode_step(struct translation *t, const struct code_page *page, int64_t place, bool may_cross,
                 struct step *step)
{
    uint8_t bytes[X86_MAX_INSN_LENGTH];
    unsigned offset = place - page->place, room = X86_PAGE_SIZE - offset;
    unsigned size = room < sizeof bytes ? room : sizeof bytes;
    x86_copy(bytes, page->bytes + offset, size);
    bool whole = soft_decode(&t->cache->forms, bytes, size, t->code_size, &step->insn, &step->form);
    soft_watch_bytes(page->watched, offset, whole ? step->insn.length : size);

    const struct code_page *second = NULL;
    if (!whole && may_cross && size < sizeof bytes)
        second = page_at(t, place + room, t->head);
    if (second) {
        x86_copy(bytes + size, second->bytes, sizeof bytes - size);
        whole = soft_decode(&t->cache->forms, bytes, sizeof bytes, t->code_size, &step->insn,
                            &step->form);
        soft_watch_bytes(second->watched, 0, (whole ? step->insn.length : sizeof bytes) - size);
    }
    step->page = page;
    step->place = place;
    step->next = place + step->insn.length;
    step->action = whole ? action_in_mode(step, t->mode) : SOFT_EMULATE;
    return whole;
}

static unsigned written_by_copy(const struct step *step)
{
    const struct x86_insn *insn = &step->insn;
    const struct soft_form *form = &step->form;
    const uint8_t uses[] = {form->reg_use, form->rm_use, form->vvvv_use};
    const uint8_t numbers[] = {insn->reg, insn->rm, insn->vvvv};
    unsigned written = form->implied_writes;
    for (unsigned i = 0; i < sizeof uses; i++)
        if (uses[i] & SOFT_WRITES)
            written |= 1 << (numbers[i] & (uses[i] & SOFT_BYTE && !insn->rex ? 3 : 15));
    return written;
}

unsigned registers_written(const struct step *step)
{
    switch (step->action) {
    case SOFT_COPY: return written_by_copy(step);
    case SOFT_LEA: return 1 << step->insn.reg;
    case SOFT_POP: return 1 << X86_RSP | 1 << step->insn.rm;
    case SOFT_LEAVE: return 1 << X86_RSP | 1 << X86_RBP;
    case SOFT_CALL:
    case SOFT_CALL_INDIRECT:
    case SOFT_RETURN:
    case SOFT_INLINED_CALL:
    case SOFT_INLINED_RETURN:
    case SOFT_PUSH:
    case SOFT_PUSH_FLAGS: return 1 << X86_RSP;
    case SOFT_RDTSC: return 1 << X86_RAX | 1 << X86_RCX | 1 << X86_RDX;
    case SOFT_STRING: return 1 << X86_RCX | 1 << X86_RSI | 1 << X86_RDI;
    default: return 0;
    }
}
