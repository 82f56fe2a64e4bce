#include "vmm/gpu_card.h"

#include "common/text.h"

json_t *gpu_card_describe(const struct gpu_card *card)
{
    return json_pack("{so so ss sI}", "name", text_from(card->name), "driver",
                     text_from(card->driver), "kind", gpu_kind_name(card->kind), "memory",
                     (json_int_t)card->memory);
}
