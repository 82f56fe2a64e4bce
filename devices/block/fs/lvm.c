/* LVM2 as installers set it up: one physical volume with linear logical volumes. */
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>

#include "devices/block/fs/volume.h"
#include "devices/bytes.h"

enum { SECTOR = BLOCK_SECTOR_SIZE, LABEL_AT_HEADER = 20, HEADER_AT_AREAS = 40, AREA_SIZE = 16 };
enum { AREA_AT_SIZE = 32, AREA_AT_TEXT = 40, AREA_AT_TEXT_SIZE = 48 };
enum { TEXT_MAX = 1 << 20, DEPTH_MAX = 8 };

#define SPACE " \t\r\n,"
#define WORD_END SPACE "={}[]\"#"

/* The label lists the data areas and then the metadata areas, each up to an empty entry. */
static uint64_t metadata_area(const uint8_t *label)
{
    uint64_t at = (uint64_t)load_le32(label + LABEL_AT_HEADER) + HEADER_AT_AREAS;
    for (; at + 2 * AREA_SIZE <= SECTOR; at += AREA_SIZE)
        if (!load_le64(label + at))
            return load_le64(label + at + AREA_SIZE);
    return 0;
}

/* Leaves `text` empty if the volume has no metadata that can be read. */
static bool metadata_read(const struct volume *volume, char *text, struct error *error)
{
    uint8_t sector[SECTOR];
    if (!volume_read(volume, SECTOR, sector, sizeof sector, error))
        return false;
    uint64_t area = metadata_area(sector);
    if (!volume_read(volume, area, sector, sizeof sector, error))
        return false;
    uint64_t area_size = load_le64(sector + AREA_AT_SIZE), at = load_le64(sector + AREA_AT_TEXT);
    uint64_t size = load_le64(sector + AREA_AT_TEXT_SIZE);
    if (memcmp(sector + 4, " LVM2 x[5A%r0N*>", 16) != 0 || size > TEXT_MAX || at >= area_size)
        return true;
    /* The area is a ring that starts after its header. */
    uint64_t first = min_u64(size, area_size - at);
    if (!volume_read(volume, area + at, text, first, error))
        return false;
    return volume_read(volume, area + SECTOR, text + first, size - first, error);
}

static char next_mark(const char **at)
{
    while (*(*at += strspn(*at, SPACE)) == '#')
        *at += strcspn(*at, "\n");
    return **at;
}

static json_t *scalar_parse(const char **at)
{
    char *end = NULL;
    if (next_mark(at) != '"') {
        long long number = strtoll(*at, &end, 10);
        bool is_number = end != *at;
        *at = end;
        return is_number ? json_integer(number) : NULL;
    }
    const char *start = ++*at;
    while (**at && **at != '"')
        *at += **at == '\\' && (*at)[1] ? 2 : 1;
    return **at ? json_stringn_nocheck(start, (size_t)((*at)++ - start)) : NULL;
}

static json_t *value_parse(const char **at)
{
    if (next_mark(at) != '[')
        return scalar_parse(at);
    json_t *list = json_array();
    for (++*at; next_mark(at) != ']';) {
        if (json_array_append_new(list, scalar_parse(at)) != 0) {
            json_decref(list);
            return NULL;
        }
    }
    ++*at;
    return list;
}

/* A section is a run of `name = value` and `name { section }`. Returns NULL for other text. */
static json_t *section_parse(const char **at, unsigned depth) // NOLINT(misc-no-recursion)
{
    json_t *section = json_object();
    while (next_mark(at) && **at != '}') {
        const char *name = *at;
        size_t length = strcspn(name, WORD_END);
        *at += length;
        char mark = next_mark(at);
        *at += mark != '\0';
        json_t *value = mark == '='                        ? value_parse(at)
                        : mark == '{' && depth < DEPTH_MAX ? section_parse(at, depth + 1)
                                                           : NULL;
        if (json_object_setn_new(section, name, length, value) != 0) {
            json_decref(section);
            return NULL;
        }
    }
    *at += **at == '}';
    return section;
}

static json_t *first_section(json_t *section)
{
    const char *name;
    json_t *value;
    json_object_foreach (section, name, value)
        if (json_is_object(value))
            return value;
    return NULL;
}

/* A number that is missing or too large for a disk comes out as more than any disk holds. */
static uint64_t to_bytes(json_t *number, uint64_t unit)
{
    uint64_t value = (uint64_t)json_integer_value(number);
    bool fits = json_is_integer(number) && unit && value <= BLOCK_SIZE_MAX / unit;
    return fits ? value * unit : BLOCK_SIZE_MAX + 1;
}

/* Returns false unless the logical volume is made of plain pieces of the physical one. */
static bool logical_map(const struct volume *physical, json_t *group, json_t *logical,
                        struct volume *volume)
{
    json_t *members = json_object_get(group, "physical_volumes"), *segment;
    uint64_t extent = to_bytes(json_object_get(group, "extent_size"), SECTOR);
    uint64_t first = to_bytes(json_object_get(first_section(members), "pe_start"), SECTOR);
    *volume = (struct volume){.disk = physical->disk};
    const char *name;
    json_object_foreach (logical, name, segment) {
        if (!json_is_object(segment))
            continue;
        json_t *stripes = json_object_get(segment, "stripes");
        uint64_t start = first + to_bytes(json_array_get(stripes, 1), extent);
        uint64_t size = to_bytes(json_object_get(segment, "extent_count"), extent);
        if (json_array_size(stripes) != 2 || start + size > physical->size ||
            to_bytes(json_object_get(segment, "start_extent"), extent) != volume->size ||
            volume->span_count == VOLUME_SPANS_MAX)
            return false;
        volume->spans[volume->span_count++] =
            (struct volume_span){physical->spans[0].start + start, size};
        volume->size += size;
    }
    return true;
}

/* Changing a volume behind LVM's back would damage its snapshots, mirrors and pools. */
static bool group_is_simple(const struct volume *physical, json_t *group)
{
    const char *name;
    json_t *logical;
    uint64_t total = 0;
    json_object_foreach (json_object_get(group, "logical_volumes"), name, logical) {
        struct volume volume;
        if (!logical_map(physical, group, logical, &volume))
            return false;
        total += volume.size;
    }
    return total <= physical->size &&
           json_object_size(json_object_get(group, "physical_volumes")) == 1;
}

static bool group_visit(const struct volume *physical, json_t *group, volume_visitor *visit,
                        void *context, struct error *error)
{
    if (!group_is_simple(physical, group))
        return visit(context, physical, VOLUME_LVM, error);
    const char *name;
    json_t *logical;
    json_object_foreach (json_object_get(group, "logical_volumes"), name, logical) {
        struct volume volume;
        enum volume_kind kind = VOLUME_UNKNOWN;
        logical_map(physical, group, logical, &volume);
        snprintf(volume.name, sizeof volume.name, "logical volume %.*s",
                 (int)min_u64(strspn(name, "+-._0123456789abcdefghijklmnopqrstuvwxyz"
                                           "ABCDEFGHIJKLMNOPQRSTUVWXYZ"),
                              60),
                 name);
        if (!volume_identify(&volume, &kind, error))
            return false;
        if (!visit(context, &volume, kind, error))
            return error_prefix(error, "%s", volume.name);
    }
    return true;
}

bool lvm_visit(const struct volume *physical, volume_visitor *visit, void *context,
               struct error *error)
{
    char *text = calloc(1, TEXT_MAX + 1);
    if (!text)
        return block_no_memory(error);
    bool ok = metadata_read(physical, text, error);
    if (ok) {
        json_t *metadata = section_parse(&(const char *){text}, 0);
        ok = group_visit(physical, first_section(metadata), visit, context, error);
        json_decref(metadata);
    }
    free(text);
    return ok;
}
