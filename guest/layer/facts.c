/* Gets facts about the card from the renderer, by way of a query for sparse image formats. */
#include <stdlib.h>
#include <string.h>

#include "guest/layer/layer.h"

struct card {
    struct entry entry;
    struct gpu_fact *facts;
};

const struct gpu_fact *fact_find(const struct gpu_fact *facts, uint32_t kind)
{
    for (; facts && facts->kind != GPU_FACT_END; facts = fact_after(facts))
        if (facts->kind == kind)
            return facts;
    return NULL;
}

bool fact_append(struct gpu_fact **facts, uint32_t kind, const void *bytes, uint32_t size)
{
    const struct gpu_fact *end = *facts;
    while (end->kind != GPU_FACT_END)
        end = fact_after(end);
    size_t used = (const char *)end - (const char *)*facts;
    char *larger = realloc(*facts, used + size + 2 * sizeof *end);
    if (!larger)
        return false;
    *facts = (struct gpu_fact *)larger;
    struct gpu_fact *added = (struct gpu_fact *)(larger + used);
    *added = (struct gpu_fact){kind, size};
    memcpy(added + 1, bytes, size);
    *(struct gpu_fact *)fact_after(added) = (struct gpu_fact){GPU_FACT_END, 0};
    return true;
}

struct gpu_fact *facts_ask(VkPhysicalDevice physical, enum gpu_question question)
{
    const struct instance *instance = instance_of(physical);
    VkPhysicalDeviceSparseImageFormatInfo2 asked = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SPARSE_IMAGE_FORMAT_INFO_2,
        .format = VK_FORMAT_R8_UNORM,
        .type = VK_IMAGE_TYPE_1D,
        .samples = VK_SAMPLE_COUNT_64_BIT,
        .usage = question,
        .tiling = VK_IMAGE_TILING_LINEAR,
    };
    uint32_t count = 0;
    instance->GetPhysicalDeviceSparseImageFormatProperties2(physical, &asked, &count, NULL);
    if (!count)
        return NULL;
    VkSparseImageFormatProperties2 *parts = calloc(count, sizeof *parts);
    const size_t unit = sizeof parts->properties;
    char *facts = parts ? calloc(1, count * unit + sizeof(struct gpu_fact)) : NULL;
    if (facts) {
        for (uint32_t i = 0; i < count; i++)
            parts[i].sType = VK_STRUCTURE_TYPE_SPARSE_IMAGE_FORMAT_PROPERTIES_2;
        instance->GetPhysicalDeviceSparseImageFormatProperties2(physical, &asked, &count, parts);
        for (uint32_t i = 0; i < count; i++)
            memcpy(facts + i * unit, &parts[i].properties, unit);
    }
    free(parts);
    return (struct gpu_fact *)facts;
}

static bool is_venus(const struct instance *instance, VkPhysicalDevice physical)
{
    static const char prefix[] = "Virtio-GPU Venus";
    VkPhysicalDeviceProperties properties;
    instance->GetPhysicalDeviceProperties(physical, &properties);
    return strncmp(properties.deviceName, prefix, sizeof prefix - 1) == 0;
}

/* Two threads may both miss the cache at first, which only adds a second entry. */
const struct gpu_fact *card_facts(VkPhysicalDevice physical)
{
    struct instance *instance = instance_of(physical);
    struct card *card = entry_find(&instance->cards, physical);
    if (card)
        return card->facts;
    if (!(card = calloc(1, sizeof *card)))
        return NULL;
    if (instance->GetPhysicalDeviceSparseImageFormatProperties2 && is_venus(instance, physical))
        card->facts = facts_ask(physical, GPU_ASK_CARD);
    if (card->facts && instance->wants_host_pointers)
        host_pointers_offer(&card->facts);
    entry_add(&instance->cards, &card->entry, physical);
    return card->facts;
}

void cards_forget(struct instance *instance)
{
    for (struct card *card; (card = (struct card *)instance->cards);) {
        instance->cards = card->entry.next;
        free(card->facts);
        free(card);
    }
}
